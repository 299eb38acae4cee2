"""A hash of what a function is, and of what data holds, that is the same in every run."""

import hashlib
import os
from collections.abc import Mapping, Set
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eranos.errors import InputError
from eranos.files import explained
from eranos.games.game import Lookup, OneAtATime


def hashed(content: object) -> NDArray[np.uint64]:
    try:
        text = repr(_content(content))
    except (RecursionError, TypeError) as error:
        raise InputError(
            f"The cache cannot hash its data or settings: {error!s:.120}. Give arrays, frames, "
            "paths, numbers and text, or lists and dicts of them."
        ) from None
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), "<u8", 2)


def _content(given: Any) -> object:
    """Nested lists of plain values. A path stands for what it holds, which can change."""
    if isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110
        files = sorted(filter(Path.is_file, [Path(given), *Path(given).rglob("*")]))
        return [os.fspath(given), *((str(file), _digest(file)) for file in files)]
    if isinstance(given, str | bytes | os.PathLike | int | float | np.generic | range | None):
        return given
    if isinstance(given, Mapping | Set):
        parts = given.items() if isinstance(given, Mapping) else given
        return sorted(repr(_content(part)) for part in parts)
    if isinstance(given, list | tuple):
        return [_content(part) for part in given]
    if (numbers := _numbers(given)) is not None:
        return numbers
    if hasattr(given, "state_dict"):
        return repr(given), _content(given.state_dict())
    return _function(given) if callable(given) else (type(given).__name__, _content(vars(given)))


def _numbers(given: Any) -> object:
    if type(given).__module__.startswith("pandas") and hasattr(given, "index"):
        from pandas.util import hash_pandas_object

        names = list(map(str, getattr(given, "columns", ())))
        return names, _numbers(hash_pandas_object(given).to_numpy())
    if not hasattr(given, "__array__"):
        return None
    array = np.asarray(given.numpy(force=True) if hasattr(given, "detach") else given)
    if array.dtype.hasobject:
        return repr(array.tolist())
    return array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()


def _digest(file: Path) -> str:
    with explained(file, "read"), file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _function(function: Any) -> object:
    """The function's code, and those of its bound values that are plain numbers or text.

    Larger values are left to the cache's data, or one player's change would discard every worth.
    """
    if isinstance(function, OneAtATime):
        return _function(function.worth)
    if isinstance(function, Lookup):
        return _content(dict(function.table)), function.default
    if isinstance(function, partial):
        bound = _plain(*function.args, *function.keywords.values())
        return _function(function.func), list(function.keywords), bound
    if hasattr(function, "__wrapped__"):
        return _function(function.__wrapped__)
    if isinstance(function, MethodType):
        state = getattr(function.__self__, "__dict__", {})
        return _function(function.__func__), _plain(*state.values())
    if isinstance(function, FunctionType):
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        bound = [*defaults, *(cell.cell_contents for cell in function.__closure__ or ())]
        # A decorator's wrapper holds the function that does the work.
        inner = [_code(part.__code__) for part in bound if isinstance(part, FunctionType)]
        return _code(function.__code__), inner, _plain(*bound)
    if isinstance(function.__call__, MethodType):
        return _function(function.__call__)
    return getattr(function, "__qualname__", type(function).__qualname__)


def _code(code: CodeType) -> object:
    parts = [_code(part) if isinstance(part, CodeType) else part for part in code.co_consts]
    # The order within a set of constants changes from run to run.
    constants = [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in parts]
    return code.co_code, code.co_names, constants


def _plain(*values: object) -> list[object]:
    return [value for value in values if isinstance(value, int | float | str)]

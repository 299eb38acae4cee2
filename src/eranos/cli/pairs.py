"""Options of the form [NAME=]VALUE, which may be repeated."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from eranos.errors import InputError

T = TypeVar("T")


def by_party(flag: str, texts: Iterable[str] | None, read: Callable[[str], T]) -> dict[Any, T]:
    """The key None is for everyone. A name may itself hold an equals sign."""
    found: dict[str | None, T] = {}
    for text in texts or ():
        name, _, figure = (part.strip() for part in text.rpartition("="))
        if (name or None) in found:
            raise InputError(f"{flag} is given twice for {name or 'everyone'}. Give one.")
        found[name or None] = parsed(flag, figure, read)
    return found


def named(flag: str, texts: Iterable[str] | None, read: Callable[[str], T]) -> dict[str, T]:
    found = by_party(flag, texts, read)
    if None in found:
        raise InputError(f"{flag} needs a name. Give it as NAME=value.")
    return found


def parsed(flag: str, text: str, read: Callable[[str], T]) -> T:
    try:
        return read(text)
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"{flag} has {text!r:.60}. Give a number, or NAME=number where the option takes a name."
        ) from None


def swept(read: Callable[[str], T]) -> Callable[[str], T | list[T]]:
    """Commas make a list."""
    return lambda text: (
        [read(one.strip()) for one in text.split(",")] if "," in text else read(text)
    )

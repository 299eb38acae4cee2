"""A module's inputs: one tensor, or tensors by name, as a tokenizer gives them.

How a row is read depends on that row and on the public probes alone. Padding to a batch's longest
row would let one row move all the others, so each row is padded anew, as the probes are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from eranos.errors import InputError

LABELS = ("labels", "label")
MASK = "attention_mask"
# The decimals that Hugging Face's models take for each position of a sequence.
_SEQUENCES = ("inputs_embeds", "input_values", "input_features")


@dataclass(frozen=True, eq=False)
class Named:
    """The keyword arguments of a module. It is indexed, split and moved by rows, like a tensor."""

    tensors: dict[str, Any]

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def __getitem__(self, rows: Any) -> "Named":
        return Named({name: tensor[rows] for name, tensor in self.tensors.items()})

    def split(self, rows: int) -> list["Named"]:
        return [self[start : start + rows] for start in range(0, max(len(self), 1), rows)]

    def to(self, device: Any) -> "Named":
        return Named({name: tensor.to(device) for name, tensor in self.tensors.items()})


def tensors_of(x: Any) -> list[Any]:
    return list(x.tensors.values()) if isinstance(x, Named) else [x]


def mapped(function: Callable[..., Any], *inputs: Any) -> Any:
    """Apply it to the inputs' tensors, name by name."""
    if not isinstance(inputs[0], Named):
        return function(*inputs)
    return Named({name: function(*(x.tensors[name] for x in inputs)) for name in inputs[0].tensors})


def joined(parts: Sequence[Any]) -> Any:
    return mapped(lambda *tensors: torch.cat(tensors), *parts)


def finite_rows(x: Any) -> Any:
    finite = torch.ones(len(x), dtype=torch.bool)
    for tensor in tensors_of(x):
        if tensor.is_floating_point() and len(tensor):
            finite &= tensor.isfinite().reshape(len(tensor), -1).all(dim=1)
    return finite


def as_probes(given: Any, precision: Any, pad_token: int | None = None) -> Any:
    """Decimals take the module's `precision`. Whole numbers, such as tokens, stay."""

    def own(tensor: Any) -> Any:
        return tensor.to(precision if tensor.is_floating_point() else tensor.dtype, copy=True)

    if not isinstance(given, Mapping | Named):
        return own(_tensor(given))
    names = sorted(name for name in _by_name(given) if name not in LABELS)
    named = mapped(own, _named(given, names))
    ids = _by_name(given).get("input_ids")
    # Rows of unequal length were filled with zeros, which need not be the model's padding.
    if pad_token and isinstance(ids, list) and len({np.shape(row) for row in ids}) > 1:
        named.tensors["input_ids"][named.tensors[MASK] == 0] = pad_token
    return named


def like(given: Any, probes: Any, pad_token: int | None = None) -> Any:
    """Inputs in the probes' shape and type. Keys that the probes lack are left out."""
    if not isinstance(probes, Named):
        if isinstance(given, Mapping | Named):
            raise InputError(
                "The inputs are a dict, and the probes are one tensor. Give both in one form."
            )
        return _matched(_tensor(given), probes, "inputs")
    if not isinstance(given, Mapping | Named) or probes.tensors.keys() - _by_name(given).keys():
        raise InputError(
            f"The inputs must be a dict with the probes' keys, {', '.join(probes.tensors)}. "
            "Prepare them as the probes were."
        )
    named = _named(given, list(probes.tensors))
    if not len(named):
        return probes[:0]
    tensors = _repadded(named.tensors, probes.tensors, pad_token)
    for name, probe in probes.tensors.items():
        if not tensors[name].is_floating_point() and probe.dtype in (torch.int64, torch.bool):
            tensors[name] = tensors[name].to(probe.dtype)
    return Named({n: _matched(tensors[n], p, f"inputs {n!r}") for n, p in probes.tensors.items()})


def _by_name(given: Any) -> Any:
    return given.tensors if isinstance(given, Named) else given


def _named(given: Any, names: list[str]) -> Named:
    tensors = {name: _tensor(_by_name(given)[name], ragged=MASK in names) for name in names}
    if len({len(tensor) for tensor in tensors.values()}) != 1:
        raise InputError(
            "The inputs' tensors are none, or differ in length. Give each a row for each example."
        )
    return Named(tensors)


def _tensor(given: Any, *, ragged: bool = False) -> Any:
    try:
        if ragged and isinstance(given, list) and len({np.shape(row) for row in given}) > 1:
            return torch.nn.utils.rnn.pad_sequence(list(map(_tensor, given)), batch_first=True)
        if isinstance(given, list) and given and all(map(torch.is_tensor, given)):
            given = torch.stack(given)
        tensor = given.detach().cpu() if torch.is_tensor(given) else torch.tensor(np.asarray(given))
        len(tensor)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(
            "The inputs are not one array of numbers. Give a tensor, or a dict of tensors. Rows "
            f"must be of one shape, unless there is an {MASK}."
        ) from None
    return tensor


def _matched(x: Any, probes: Any, noun: str) -> Any:
    if x.ndim != probes.ndim or x.shape[1:] != probes.shape[1:]:
        raise InputError(
            f"The {noun} have shape {tuple(x.shape)}. Give a row for each, of the probes' "
            f"shape, {tuple(probes.shape[1:])}."
        )
    if not probes.is_floating_point() and x.dtype != probes.dtype:
        raise InputError(
            f"The {noun} are {x.dtype} and the probes {probes.dtype}. Give both the same type "
            "and scale."
        )
    return x.to(probes.dtype)


def _repadded(given: dict[str, Any], probes: dict[str, Any], pad_token: int | None) -> Any:
    """Each row between its first and last token, on the probes' side and at their width."""
    if MASK not in probes or not given[MASK].ndim == probes[MASK].ndim == 2:
        return dict(given)
    used, padding = given[MASK] != 0, probes[MASK] == 0
    width, before = padding.shape[1], (used.cumsum(1) == 0).sum(1)
    lengths = (used.shape[1] - before - (used.flip(1).cumsum(1) == 0).sum(1)).clamp(min=0)
    if lengths.max() > width:
        raise InputError(
            f"Some inputs have more tokens than the probes' {width}. Tokenize them with "
            f"truncation=True and max_length={width}, or agree on probes that are padded further."
        )
    on_left = padding[:, 0].any() and not padding[:, -1].any()
    places = torch.arange(width) - ((width - lengths)[:, None] if on_left else 0)
    kept = (places >= 0) & (places < lengths[:, None])
    sources, tensors = (places + before[:, None]).clamp(0, used.shape[1] - 1), dict(given)
    for name, probe in probes.items():
        if probe.shape[:2] != padding.shape or given[name].shape[:2] != used.shape:
            continue
        fills = probe[padding]
        if name in _SEQUENCES or not (probe.is_floating_point() or len(fills.unique()) > 1):
            usual = (pad_token or 0) if name == "input_ids" else 0
            tensors[name] = given[name][torch.arange(len(used))[:, None], sources]
            tensors[name][~kept] = fills.ravel()[0].item() if len(fills) else usual
        elif name == MASK:
            tensors[name] = used.gather(1, sources) & kept
    return tensors

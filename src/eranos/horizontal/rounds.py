"""One round of a horizontal federated run: its updates, and its file.

Methods that need no rows read the updates as directions.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from eranos.arguments import finite
from eranos.arrays import Bools, Floats
from eranos.display.lookalikes import check_apart
from eranos.errors import InputError
from eranos.files import explained, write_bytes
from eranos.horizontal.states import Layout, Vector
from eranos.records import checked_name

FORMAT = 2
# The rule of a run whose server is a function or a scheme.
OWN = "own"


@dataclass(frozen=True)
class Header:
    """All but a round's vectors. `broken` sent NaN or infinity.

    `settings` are the rule's in this round, and `number` is the server's count of it, from 1. It
    `restarts` if the server's optimizer began anew, and was `discarded` if the server took no step
    from it. `base` has the marks of the model that an adapter was trained on.
    """

    layout: Layout
    rule: str
    names: tuple[str, ...]
    weights: tuple[float, ...]
    broken: tuple[str, ...]
    label_counts: Mapping[str, tuple[float, ...]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    number: int = 1
    restarts: bool = False
    discarded: bool = False
    base: Mapping[str, list[float]] = field(default_factory=dict)

    def usable(self, without: Collection[str] = ()) -> dict[str, float]:
        """The weight of each client whose update is finite, but for those `without`."""
        if self.discarded:
            return {}
        pairs = zip(self.names, self.weights, strict=True)
        return {n: weight for n, weight in pairs if n not in without and n not in self.broken}


@dataclass(frozen=True, eq=False)
class Round:
    """`start` is the global model before it, and `updates` has each client's change in a row."""

    header: Header
    start: Vector
    updates: Vector

    @classmethod
    def of(
        cls,
        layout: Layout,
        rule: str,
        start: Vector,
        updates: Mapping[str, Vector],
        weights: Mapping[str, Any] | None,
        label_counts: Mapping[str, Any] | None = None,
        recorded: Collection[str] = (),
    ) -> "Round":
        names = checked_names(updates, recorded)
        if not isinstance(label_counts, Mapping | None):
            raise InputError("Give the label counts as a dict, by client.")
        rows = np.array(list(updates.values()), layout.dtype).reshape(len(names), layout.size)
        broken = _broken(names, rows)
        counts = {n: _counts(n, some) for n, some in (label_counts or {}).items() if n in names}
        return cls(
            Header(layout, rule, names, _weights(names, weights), broken, counts), start, rows
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @property
    def weights(self) -> Floats:
        return np.array(self.header.weights, dtype=np.float64)

    @property
    def everyone(self) -> Bools:
        """The one coalition of all its clients."""
        return np.ones((1, len(self.names)), dtype=bool)

    @cached_property
    def lengths(self) -> Floats:
        return np.array([np.linalg.norm(row.astype(np.float64)) for row in self.updates])

    def usable(self, without: Collection[str] = ()) -> "Round":
        """Without those clients, or any whose update is not finite."""
        kept = self.header.usable(without)
        if len(kept) == len(self.names):
            return self
        header = replace(self.header, names=tuple(kept), weights=tuple(kept.values()), broken=())
        return Round(header, self.start, self.updates[[name in kept for name in self.names]])

    def save(self, path: Path) -> None:
        # One key, since the order of several would change the bytes from save to save.
        text = json.dumps(
            {"kind": "round", "format": FORMAT, **asdict(self.header)}, sort_keys=True
        )
        vectors = {"start": self.start, "updates": self.updates}
        contiguous = {key: np.ascontiguousarray(vector) for key, vector in vectors.items()}
        write_bytes(path, save(contiguous, {"eranos": text}), secret=True)

    @classmethod
    def load(cls, path: Path, header: Header) -> "Round":
        with explained(path, "read"), safe_open(path, "numpy") as file:
            start, updates = file.get_tensor("start"), file.get_tensor("updates")
        if _broken(header.names, updates) != header.broken:
            raise InputError(f"{path} is damaged. Restore it, or remove it and the later ones.")
        return cls(header, start, updates)


def start_of(path: Path, part: slice = slice(None)) -> Vector:
    with explained(path, "read"), safe_open(path, "numpy") as file:
        return np.asarray(file.get_slice("start")[part])


def header_of(path: Path, index: int) -> Header:
    newer = False
    with suppress(KeyError, SafetensorError, TypeError, json.JSONDecodeError):
        with explained(path, "read"), safe_open(path, "numpy") as file:
            fields = json.loads(file.metadata()["eranos"])
            shapes = [file.get_slice(key).get_shape() for key in ("start", "updates")]
        if not (newer := fields["format"] > FORMAT):
            header = _header(fields, index)
            size, count = header.layout.size, len(header.weights)
            if shapes == [[size], [count, size]] and count == len(header.names):
                return header
    if newer:
        raise InputError(f"{path} has a format later than {FORMAT}. Upgrade eranos.")
    raise InputError(
        f"{path} is cut short, damaged or not a round. Restore it, or remove it and the later ones."
    )


def checked_names(given: Collection[str], recorded: Collection[str] = ()) -> tuple[str, ...]:
    """`recorded` are the run's clients so far, from which a new name must differ too."""
    if odd := [name for name in given if not isinstance(name, str)]:
        raise InputError(f"A client is named {odd[0]!r:.40}, which is not text. Use str(name).")
    names = tuple(checked_name(name, "client") for name in given)
    check_apart([*recorded, *names], "client", stored=recorded)
    return names


def mean(updates: Vector, weights: Floats) -> Any:
    (shares,) = mixing(np.ones((1, len(weights)), dtype=bool), weights)
    return shares.astype(updates.dtype) @ updates


def mixing(members: Bools, weights: Floats) -> Floats:
    """Each coalition's weights in its mean. One without any weight takes no step."""
    weighted = members * weights
    totals = weighted.sum(axis=1, keepdims=True)
    return np.asarray(weighted / np.where(totals > 0, totals, 1))


def unit(one: Round) -> Floats:
    """The trained part of each update at length 1. A zero update stays zero."""
    return normalized(one.updates[:, one.header.layout.trained].astype(np.float64))


def normalized(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def cosines(directions: Floats, whole: Floats) -> Floats:
    return np.asarray(directions @ whole / (np.linalg.norm(whole) or 1))


def _broken(names: tuple[str, ...], updates: Vector) -> tuple[str, ...]:
    return tuple(n for n, row in zip(names, updates, strict=True) if not np.isfinite(row).all())


def _header(fields: Mapping[str, Any], index: int) -> Header:
    given = fields["layout"]
    shapes, tied = (tuple(map(tuple, given[key])) for key in ("shapes", "tied"))
    layout = Layout(tuple(given["keys"]), shapes, tied, given["dtype"], given["rounding"])
    names, weights, broken = (tuple(fields[key]) for key in ("names", "weights", "broken"))
    counts = {name: tuple(some) for name, some in fields["label_counts"].items()}
    # Format 1 has none of these.
    later = {"settings": {}, "number": index + 1, "restarts": False, "discarded": False, "base": {}}
    more: dict[str, Any] = {key: fields.get(key, usual) for key, usual in later.items()}
    if any(type(more[key]) is not type(usual) for key, usual in later.items()):
        raise TypeError
    return Header(layout, fields["rule"], names, weights, broken, counts, **more)


def _weights(names: tuple[str, ...], given: Mapping[str, Any] | None) -> tuple[float, ...]:
    if given is None:
        return (1.0,) * len(names)
    if not hasattr(given, "keys"):
        raise InputError("Give the weights as a dict, by client.")
    weights = []
    for name in names:
        weight = given.get(name)
        weight = weight.item() if getattr(weight, "ndim", None) == 0 else weight  # type: ignore[union-attr]
        if not (isinstance(weight, Real) and 0 <= float(weight) < 1e300):
            raise InputError(
                f"The weight of {name!r} is {weight!r:.40}. Give its number of rows, or any finite "
                "number from 0 up."
            )
        weights.append(float(weight))
    if names and not any(weights):
        raise InputError("Every client's weight is 0. Give their numbers of rows, or no weights.")
    return tuple(weights)


def _counts(name: str, given: Any) -> tuple[float, ...]:
    listed = given.values() if isinstance(given, Mapping) else given
    counts = finite(list(listed) if np.iterable(listed) else None)
    if counts is None or counts.ndim != 1 or (counts < 0).any():
        raise InputError(
            f"The label counts of {name!r} are not a list of counts. Give one a label."
        )
    return tuple(counts.tolist())

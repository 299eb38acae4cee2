"""What the user asked of a draft."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.tables.cells import Scalar
from eranos.tables.header import name_key, near_name


@dataclass(frozen=True)
class Request:
    """`draft_study` describes these. With no `positive`, the cells must show which is the event."""

    target: str
    name: str = "study"
    event: str | None = None
    positive: Sequence[Scalar] = ()
    entry: str | None = None
    count: bool = False
    exposure: str | None = None
    features: Sequence[str] | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.event and self.counts:
            raise InputError(
                "A target is a time to an event or a count. Give --event, or else --count."
            )
        if self.entry and not self.event:
            raise InputError("Only a time to an event has an entry. Give --event too.")
        if self.positive and self.counts:
            raise InputError("A count has no cell that means the event. Name its column alone.")
        if len(set(map(name_key, self.outcome))) < len(self.outcome):
            raise InputError(
                f"The outcome's columns are {quoted(self.outcome)}. Give different ones."
            )
        for name, bounds in self.ranges.items():
            pair = isinstance(bounds, Sequence) and len(bounds) == 2
            if not (pair and all(isinstance(one, Real) and math.isfinite(one) for one in bounds)):
                raise InputError(f"The range of {name!r} is {bounds!r:.60}. Give two numbers.")
            if bounds[0] >= bounds[1]:
                raise InputError(f"The range of {name!r} must run from low to high. Swap its ends.")

    @property
    def counts(self) -> bool:
        return self.count or bool(self.exposure)

    @property
    def outcome(self) -> list[str]:
        """The target, and the columns that go with it."""
        return [self.target, *filter(None, (self.event, self.entry, self.exposure))]

    def range_of(self, name: str) -> tuple[float, float] | None:
        given = {name_key(column): bounds for column, bounds in self.ranges.items()}
        return given.get(name_key(name))

    def names(self, *names: str) -> bool:
        """Whether any of these was given as a feature."""
        return bool(set(map(name_key, names)) & set(map(name_key, self.features or ())))

    def check_among(self, known: Collection[str], table: str) -> None:
        keys = set(map(name_key, known))
        for name in (*self.outcome, *(self.features or ()), *self.ranges):
            if name_key(name) not in keys:
                near = near_name(name, [*known])
                hint = f"Is {near!r} meant?" if near else f"It has {quoted(known, limit=12)}."
                raise InputError(f"{table} has no column {name!r}. {hint} Correct the name.")

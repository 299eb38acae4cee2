"""How one column becomes numbers of about unit size, from the study alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.study.columns import Column, Feature
from eranos.study.target import Target
from eranos.tables.cells import Scalar

_Map = Callable[[Floats], Floats]
_TRANSFORMS: dict[str | None, tuple[_Map, _Map]] = {
    None: (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "log1p": (np.log1p, np.expm1),
    "asinh": (np.arcsinh, np.sinh),
}


@dataclass(frozen=True)
class NumberCode:
    """Clip, transform, center and scale."""

    name: str
    transform: str | None
    low: float
    high: float
    center: float
    scale: float

    @classmethod
    def of(cls, name: str, column: Column) -> "NumberCode":
        assert column.range is not None
        low, high = column.range
        center = (low + high) / 2 if column.center is None else column.center
        return cls(name, column.transform, low, high, center, column.scale or (high - low) / 4)

    @property
    def title(self) -> str:
        return f"{self.transform}({self.name})" if self.transform else self.name

    def bounded(self, raw: Floats) -> tuple[Floats, Bools]:
        """The transformed values within the range, and which had to be clipped. NaN stays."""
        forward, inverse = _TRANSFORMS[self.transform]
        # Clipping comes first, so that log(0) and log(-1) are the low end and not errors.
        low, high = inverse(np.array([self.low, self.high]))
        outside = (raw < low) | (raw > high)
        with np.errstate(divide="ignore"):
            values = forward(np.clip(raw, low, high))
        return (np.clip(values, self.low, self.high) if self.transform else values), outside

    def standardized(self, bounded: Floats) -> Floats:
        return (bounded - self.center) / self.scale

    def in_own_units(self, standardized: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return _TRANSFORMS[self.transform][1](self.center + self.scale * standardized)


@dataclass(frozen=True, eq=False)
class LevelCode:
    """Dummies without the first level, centered and decorrelated under the public proportions.

    Column j of `table` encodes level j. The last column, all zeros, encodes a missing cell.
    """

    name: str
    levels: tuple[Scalar, ...]
    table: Floats

    @classmethod
    def of(cls, name: str, feature: Feature) -> "LevelCode":
        assert feature.levels is not None
        count = len(feature.levels)
        weights = np.array(feature.proportions or [1.0] * count)
        p = (weights / weights.sum())[1:]
        sd = np.sqrt(p * (1 - p))
        spectrum, basis = np.linalg.eigh((np.diag(p) - np.outer(p, p)) / np.outer(sd, sd))
        # The symmetric root is unique, so every party's linear algebra finds the same one.
        whitening = (basis / np.sqrt(spectrum)) @ basis.T / sd
        table = whitening @ (np.eye(count)[1:] - p[:, None])
        return cls(name, feature.levels, np.column_stack([table, np.zeros(count - 1)]))


@dataclass(frozen=True)
class Term:
    """Where a feature sits among the coefficients. `flag` is its missing-cell indicator."""

    code: NumberCode | LevelCode
    span: slice
    flag: int | None

    @property
    def width(self) -> int:
        return int(self.span.stop - self.span.start) + (self.flag is not None)


def target_code(target: Target) -> NumberCode | LevelCode:
    """A count stays as it is. A yes is 1 and a no is 0, and a class is its level's index."""
    if target.type == "number":
        return NumberCode.of(target.column, target)
    if target.range:
        return NumberCode(target.column, None, *target.range, center=0.0, scale=1.0)
    indices = np.arange(len(target.outcomes))
    classes = indices >= len(target.negative) if target.negative else indices
    return LevelCode(target.column, target.outcomes, np.array([[*classes, 0]], dtype=np.float64))


def exposure_code(target: Target) -> NumberCode | None:
    """An exposure is read as it is. A release applies `max_exposure` to the whole row."""
    return NumberCode(target.exposure, None, 0.0, 1e15, 0.0, 1.0) if target.exposure else None

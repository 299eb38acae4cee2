"""Whole columns as a model's inputs and labels. Fitted to the rows, so not private."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from eranos.arrays import Floats
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.rawdata.load import Column
from eranos.tables.cells import ABSENT

Task = Literal["classes", "number"]
MOST_LEVELS, _MOST_CLASSES, _FEW_VALUES = 200, 100, 10
# In standard deviations. One mistyped cell must not swamp a model.
_FARTHEST = 10


@dataclass(frozen=True)
class _Number:
    median: float
    mean: float
    scale: float
    flagged: bool
    missing_codes: tuple[float, ...]

    def __call__(self, column: Column) -> Floats:
        numbers = column.numbers
        return self._coded(np.where(np.isin(numbers, self.missing_codes), np.nan, numbers))

    @property
    def typical(self) -> Floats:
        return self._coded(np.array([self.median]))

    def decoded(self, x: Floats) -> Any:
        absent = x[:, -1] > 0.5 if self.flagged else False
        return np.where(absent, np.nan, self.mean + self.scale * x[:, 0])

    def _coded(self, numbers: Floats) -> Floats:
        absent = np.isnan(numbers)
        scaled = (np.where(absent, self.median, numbers) - self.mean) / self.scale
        clipped = scaled.clip(-_FARTHEST, _FARTHEST)
        return np.column_stack([clipped, absent] if self.flagged else [clipped])


@dataclass(frozen=True)
class _Category:
    """The most common level comes first. A missing or unknown one has no column."""

    levels: Sequence[str]

    def __call__(self, column: Column) -> Floats:
        return np.asarray(column.coded(self.levels)[:, None] == range(len(self.levels)), float)

    @property
    def typical(self) -> Floats:
        return np.eye(1, len(self.levels))

    def decoded(self, x: Floats) -> Any:
        return np.array(self.levels)[x.argmax(axis=1)]


@dataclass(frozen=True)
class Design:
    """Standardized numbers, with a flag where some are missing, and a column for each level."""

    codes: Mapping[str, _Number | _Category]

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> "Design":
        return cls({name: _code(column) for name, column in columns.items()})

    def __call__(self, columns: Mapping[str, Column]) -> Floats:
        return np.hstack([code(columns[name]) for name, code in self.codes.items()])

    @property
    def typical(self) -> Floats:
        """The one row that has each number's median, and each category's mode."""
        return np.hstack([code.typical for code in self.codes.values()])

    def decoded(self, x: Floats) -> pd.DataFrame:
        """The table whose encoding is nearest to `x`."""
        ends = np.cumsum([code.typical.size for code in self.codes.values()])
        parts = zip(self.codes.items(), np.split(x, ends[:-1], axis=1), strict=True)
        return pd.DataFrame({name: code.decoded(part) for (name, code), part in parts})


def _code(column: Column) -> _Number | _Category:
    if column.numeric:
        present = column.present
        low, median, high = np.quantile(present, [0.05, 0.5, 0.95]).tolist()
        reach = 3 * (high - low) or np.inf
        tame = present.clip(low - reach, high + reach)
        deviation = float(tame.std()) if np.ptp(tame) else 1.0
        flagged = len(present) < len(column)
        return _Number(median, float(tame.mean()), deviation, flagged, column.codes)
    codes = column.coded(column.levels)
    common = np.argsort(-np.bincount(codes[codes != ABSENT]), kind="stable")[:MOST_LEVELS]
    return _Category([column.levels[place] for place in common] or [""])


@dataclass(frozen=True, eq=False)
class Labels:
    """Numbers, or each row's place among `classes`. A missing label is NaN."""

    y: Floats
    classes: Sequence[Any] | None

    @classmethod
    def of(cls, column: Column, task: Task | None, name: str) -> "Labels":
        """Without a `task`, text and up to ten different numbers are classes."""
        if task not in (None, "classes", "number"):
            raise InputError(f"The task is {task!r}. Give 'classes' or 'number', or leave it out.")
        numeric = column.numeric or (len(column.present) > 0 and not column.words)
        if task == "number" and not numeric:
            raise InputError(
                f"{name} holds {quoted(column.levels, limit=4)}, which are not numbers. Leave the "
                "task out, or choose another column."
            )
        if column.kinds < 2:
            raise InputError(f"{name} does not vary, so there is nothing to predict. Check it.")
        if task == "number" or (not task and column.numeric and column.kinds > _FEW_VALUES):
            return cls(column.numbers, None)
        if column.kinds > _MOST_CLASSES:
            raise InputError(
                f"{name} has {column.kinds:,} classes, and at most {_MOST_CLASSES} are taken. "
                "Group them, or mend the cells that keep it from being read as a number."
            )
        if numeric:
            values = np.unique(column.present)
            places = np.where(np.isnan(column.numbers), np.nan, values.searchsorted(column.numbers))
            return cls(places, [int(v) if v.is_integer() else v for v in values.tolist()])
        codes = column.coded(column.levels)
        return cls(np.where(codes == ABSENT, np.nan, codes), column.levels)

    def take(self, rows: Any) -> "Labels":
        return Labels(self.y[rows], self.classes)

    @property
    def targets(self) -> Any:
        """As an estimator or a loss takes them."""
        return self.y if self.classes is None else self.y.astype(np.int64)

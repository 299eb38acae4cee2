"""How each number's cells lie within its range. It is exact, and for the party's own eyes."""

from typing import Any

import numpy as np

from eranos.arrays import Ints
from eranos.study.cells import Code
from eranos.study.codes import NumberCode, amount_code
from eranos.study.rows import Block

_BINS = 24


class Histograms:
    """Watches a `RowReader`. The first and the last count of each are of the clipped cells."""

    def __init__(self) -> None:
        self._counts: dict[Code, Ints] = {}

    def __call__(self, block: Block) -> None:
        for code, column in block.cells.items():
            if isinstance(code, NumberCode) and code != amount_code(code.name):
                (low, high), kept = code.ends, block.counts & ~column.missing
                places = (column.encoded[kept] - low) / (high - low) * _BINS
                bins = 1 + places.astype(np.int64).clip(0, _BINS - 1)
                bins += column.outside[kept] * np.where(bins > 1, 1, -1)
                counts = np.bincount(bins, minlength=_BINS + 2)
                self._counts[code] = counts + self._counts.get(code, 0)

    def of(self, code: Code) -> dict[str, Any]:
        if not (isinstance(code, NumberCode) and code in self._counts):
            return {}
        below, *counts, above = self._counts[code].tolist()
        ends = {"low": code.low, "high": code.high}
        return {"histogram": ends | {"counts": counts, "below": below, "above": above}}

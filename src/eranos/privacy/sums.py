"""Sums of outer products with no rounding error.

A floating-point sum depends on the order of its terms, so one row could move it by more than that
row's size. Here rows go onto a public grid first, and everything after that is exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eranos.arrays import Floats

ROW_STEPS = 2**16
SUM_STEPS = ROW_STEPS**2


@dataclass(frozen=True, eq=False)
class ExactSum:
    """The sum of z z' over `count` rows, as Python integers in units of 1 / SUM_STEPS."""

    gram: NDArray[Any]
    count: int


def exact_sum(blocks: Iterable[Floats], size: int, squared_radius: float) -> ExactSum:
    """Sum z z' over the columns z of each block.

    A z that is longer than the radius, or not finite, adds nothing but its count. The sensitivity
    bound therefore holds whatever the caller did.
    """
    bound = int(Fraction(squared_radius) * SUM_STEPS)
    # Every partial sum over this many rows is an integer below 2^53, which float64 holds exactly.
    batch = 2**53 // (bound + 1)
    gram = np.zeros((size, size), dtype=object)
    count = 0
    for block in blocks:
        count += block.shape[1]
        for start in range(0, block.shape[1], batch):
            with np.errstate(over="ignore", invalid="ignore"):
                steps = block[:, start : start + batch] * ROW_STEPS
                # Truncation, unlike rounding, cannot lengthen a row.
                np.trunc(steps, out=steps)
                steps[:, ~(np.einsum("ij,ij->j", steps, steps) <= bound)] = 0
            gram += (steps @ steps.T).astype(np.int64).astype(object)
    return ExactSum(gram, count)

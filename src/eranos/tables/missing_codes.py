"""Notice numbers such as -200 or 999 that stand for a missing cell.

This looks at a whole column, so under a study it may stop a release, and never changes a cell.
"""

import re

import numpy as np

from eranos.arrays import Floats, Ints

# One cell of 999 is enough, and two of 98, 888 or 777. Each may have a minus sign.
_NINES, _CONVENTIONAL = re.compile(r"-?9{2,}(\.9+)?"), re.compile(r"-?(9+[6-9]|88+|77+)")
# Any other value must fill so many cells, and this part of those on its side of the range.
_REPEATS, _PART = 3, 0.25
_MOST_NEGATIVE = 5
_ROUND_NEGATIVE = re.compile(r"-(9|[1-9]0+)")
# Measurements heap too, as at 40 cigarettes. So these gaps are in widths of the range.
_FAR, _OFF_ZERO = 2, 0.05


def suspected(values: Floats, counts: Ints, low: float, high: float, scale: float) -> list[float]:
    """Those of a column's distinct `values` that look like codes, given how often each occurs.

    They lie outside the range, and apart from every value that is no such code: by `scale` if they
    are spelled as codes are, by less for a 0, and otherwise by far more. A few negative whole
    numbers need no gap, where the range has no negative part.

    >>> values, counts = np.array([-200, 3.0, 51, 52, 999]), np.array([12, 280, 4, 3, 1])
    >>> suspected(values, counts, 0, 50, 10)
    [-200.0, 999.0]
    """
    alike = np.zeros(len(values), dtype=bool)
    for side in (values < low, values > high):
        common = counts[side] >= max(_REPEATS, _PART * counts[side].sum())
        usual = list(map(_is_conventional, values[side], counts[side]))
        alike[side] = common | np.array(usual, dtype=bool)
    others = np.append(values[~alike], (low, high) if alike.all() else ())
    found = {
        value
        for value, count in zip(values[alike].tolist(), counts[alike].tolist(), strict=True)
        if _stands_apart(value, count, abs(others - value).min(), high - low, scale)
    }
    if 1 in values:
        # Beside a 1, a 0 is where a count begins.
        found.discard(0)
    negative = values[values < 0]
    if low >= 0 and len(negative) <= _MOST_NEGATIVE and not (negative % 1).any():
        found |= set(negative.tolist())
    return sorted(found)


def _stands_apart(value: float, count: int, gap: float, width: float, scale: float) -> bool:
    if not value:
        return gap > min(scale, _OFF_ZERO * width)
    spelled = _is_conventional(value, count) or _ROUND_NEGATIVE.fullmatch(f"{value:.12g}")
    return gap > (scale if spelled else _FAR * width)


def _is_conventional(value: float, count: int) -> bool:
    text = f"{value:.12g}"
    return bool(_NINES.fullmatch(text) or (count > 1 and _CONVENTIONAL.fullmatch(text)))

"""What clipping does to a regression, if the target is about normal.

The best straight line from a normal value to its clipped copy has a slope equal to the chance of
not being clipped. Every coefficient shrinks by that same factor, so it can be divided out.
"""

import math
from dataclasses import dataclass

# Past these a target is mostly clipped, and dividing by the slope would only amplify a guess.
_WIDEST, _FARTHEST, _FLATTEST = 4.0, 2.5, 0.3
_STEPS = 60


@dataclass(frozen=True)
class Line:
    """A clipped value is `intercept` + `slope` x (the value + an error of variance `extra`)."""

    intercept: float
    slope: float
    extra: float


def line_through_clipping(mean: float, variance: float, low: float, high: float) -> Line:
    """The line for the normal that has this mean and variance after clipping to [low, high].

    >>> round(line_through_clipping(0.0, 0.9205, -2.0, 2.0).slope, 3)
    0.955
    """
    variance = max(variance, 1e-4)
    center, sd = min(max(mean, -_FARTHEST), _FARTHEST), min(math.sqrt(variance), _WIDEST)
    for _ in range(_STEPS):
        kept, first, second = _clipped_moments(center, sd, low, high)
        if abs(first - mean) + abs(second - variance) < 1e-9:
            break
        center = min(max(center + (mean - first) / max(kept, _FLATTEST), -_FARTHEST), _FARTHEST)
        sd = min(sd * math.sqrt(variance / max(second, 1e-12)), _WIDEST)
    kept, first, second = _clipped_moments(center, sd, low, high)
    slope = max(kept, _FLATTEST)
    return Line(first - slope * center, slope, max(second / slope**2 - sd**2, 0.0))


def _clipped_moments(center: float, sd: float, low: float, high: float) -> tuple[float, ...]:
    """The chance of lying within the bounds, and the clipped value's mean and variance."""
    a, b = (low - center) / sd, (high - center) / sd
    below, above = math.erfc(-a / math.sqrt(2)) / 2, math.erfc(b / math.sqrt(2)) / 2
    at_a, at_b = (math.exp(-end * end / 2) / math.sqrt(2 * math.pi) for end in (a, b))
    kept = 1 - below - above
    first = a * below + b * above + at_a - at_b
    second = a * a * below + b * b * above + kept + a * at_a - b * at_b
    return kept, center + sd * first, sd**2 * (second - first**2)

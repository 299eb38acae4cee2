"""A valuation's count of evaluations, and its clock."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from eranos.errors import EranosWarning

# After so many seconds the pace is known well enough to warn of a run that will take so many.
_SETTLED, _LONG = 2, 600


class OutOfTime(Exception):
    """The time limit has passed. Samplers keep what they had before the wave that it cut short."""


@dataclass
class Tally:
    """`used` counts coalitions asked for, and `computed` those that no cache had."""

    max_seconds: float | None
    show: Callable[[int, int], None]
    expected: int = 0
    used: int = 0
    computed: int = 0
    warned: bool = False
    start: float = field(default_factory=lambda: time.monotonic())

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return math.inf if self.max_seconds is None else self.max_seconds - self.elapsed

    @property
    def pace(self) -> float:
        """Evaluations in a second."""
        return max(self.computed, 1) / max(self.elapsed, 1e-6)

    @property
    def affordable(self) -> float:
        return max(self.left, 0) * self.pace

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def add(self, count: int, *, recalled: bool = False) -> None:
        self.used += count
        self.computed += 0 if recalled else count
        self.show(self.used, int(min(self.expected, self.used + self.affordable)))
        if self.max_seconds or self.warned or self.computed < 4 or self.elapsed < _SETTLED:
            return
        if (self.expected - self.used) / self.pace > _LONG:
            self.warned = True
            advice = (
                f"{self.forecast(self.expected)}. Set max_seconds or max_evaluations to stop "
                "sooner, executor to use more workers, or cache to resume after an interrupt."
            )
            warnings.warn(advice, EranosWarning, stacklevel=2)

    def forecast(self, evaluations: int) -> str:
        seconds = evaluations / self.pace
        units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
        name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
        return f"At this pace {evaluations:,} evaluations take about {seconds / length:,.1f} {name}"

"""Privacy accounting: the noise for an epsilon, and the epsilon of several releases.

Gaussian noise of standard deviation m times the L2 sensitivity is (epsilon, delta)-private exactly
when (Balle and Wang 2018)

    delta >= Phi(1 / 2m - epsilon m) - exp(epsilon) Phi(-1 / 2m - epsilon m).

Every rounding is on the safe side. A guarantee may also be stated as Renyi differential privacy.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

from scipy.special import log_ndtr

from eranos.errors import InputError

# Far above any meaningful guarantee, and low enough for the curve to be computed accurately.
MAX_EPSILON = 1e6
DP_SGD = "dp-sgd"
# Neighbors that replace one person's columns, and leave membership public.
COLUMNS = "replace-columns"
_CURVE_ERROR = 1e-13
_MARGIN = 1 + 1e-10


class Steps(NamedTuple):
    """So many Gaussian steps, each on a Poisson sample at this rate."""

    multiplier: float
    rate: float
    number: int


@dataclass(frozen=True)
class Event:
    """What a release did, as plain data. A ledger stores events and derives epsilon from them."""

    multiplier: float
    kind: str = "gaussian"
    neighbors: str = "add-remove"
    # For DP-SGD: so many steps, each on a Poisson sample, and perhaps a noisy count before them.
    rate: float = 1.0
    steps: int = 1
    count_multiplier: float | None = None

    @property
    def parts(self) -> list[Steps]:
        """Each kind of Gaussian step."""
        count = [Steps(self.count_multiplier, 1.0, 1)] if self.count_multiplier else []
        return [Steps(self.multiplier, self.rate, self.steps), *count]


def checked_epsilon(epsilon: object, name: str = "epsilon") -> float:
    if isinstance(epsilon, bool) or not (
        isinstance(epsilon, Real) and 0 < float(epsilon) <= MAX_EPSILON
    ):
        raise InputError(
            f"The {name} is {epsilon!r}. Give a number above 0 and at most {MAX_EPSILON:,.0f}, "
            "such as 1; smaller is more private."
        )
    return float(epsilon)


@lru_cache(maxsize=1024)
def noise_multiplier(epsilon: float, delta: float) -> float:
    """The least noise, in units of sensitivity, that gives (epsilon, delta).

    >>> round(noise_multiplier(1.0, 1e-5), 6)
    3.730632
    """
    # The margin keeps the epsilon that a ledger derives from this from exceeding the one asked for.
    return _least(lambda multiplier: _delta(epsilon, multiplier) <= delta) * _MARGIN


def composed_epsilon(events: Iterable[Event], delta: float) -> float:
    """The epsilon of several releases about the same people.

    Gaussian releases compose exactly into one, whose 1 / m^2 is the sum of theirs. With DP-SGD
    among them, this is the upper bound from Opacus's numerical accountant.

    >>> round(composed_epsilon([Event(noise_multiplier(1.0, 1e-5))] * 3, 1e-5), 3)
    1.835
    """
    events = list(events)
    for event in events:
        sampled = event.kind == DP_SGD and 0 < event.rate <= 1 and event.steps >= 1
        plain = event in (Event(event.multiplier), Event(event.multiplier, neighbors=COLUMNS))
        known = plain or (sampled and event.neighbors == "add-remove")
        if not (known and all(0 < part.multiplier < math.inf for part in event.parts)):
            raise InputError(
                f"Cannot account for {event}: only Gaussian noise and DP-SGD, with known "
                "neighbors and a positive multiplier, can be. If a newer eranos recorded it, "
                "upgrade."
            )
    if len({event.neighbors for event in events}) > 1:
        raise InputError(
            "Cannot account for releases that hide membership together with releases that do not. "
            "Keep a ledger for each kind."
        )
    if not events:
        return 0.0
    if any(event.kind == DP_SGD for event in events):
        steps = Counter[tuple[float, float]]()
        for multiplier, rate, count in (part for event in events for part in event.parts):
            steps[multiplier, rate] += count
        return _numerical(tuple(sorted(Steps(*key, count) for key, count in steps.items())), delta)
    multiplier = 1 / math.hypot(*(1 / event.multiplier for event in events))
    if _delta(0.0, multiplier) <= delta:
        return 0.0
    return _least(lambda epsilon: _delta(epsilon, multiplier) <= delta)


def remaining_epsilon(
    events: Iterable[Event], budget: float, delta: float, releases: int = 1
) -> float:
    """The largest epsilon for more `releases` within the budget, rounded down to four digits."""
    events, allowed = list(events), noise_multiplier(budget, delta) ** -2
    if any(event.kind == DP_SGD for event in events):
        if composed_epsilon(events, delta) >= 0.995 * budget:
            return 0.0
        left, too_much = 0.0, allowed
        for _ in range(10):
            middle = (left + too_much) / 2
            fits = composed_epsilon([*events, Event(middle**-0.5)], delta) <= budget
            left, too_much = (middle, too_much) if fits else (left, middle)
    else:
        left = allowed - math.fsum(event.multiplier**-2 for event in events)
    if left < 1e-8 * allowed:
        return 0.0
    epsilon = composed_epsilon([Event((left / releases) ** -0.5)], delta)
    return float(Context(prec=4, rounding=ROUND_FLOOR).create_decimal(epsilon))


@dataclass(frozen=True)
class Renyi:
    """(order, epsilon)-Renyi differential privacy, which can stand wherever an epsilon is given.

    It fixes the noise multiplier at sqrt(order / (2 epsilon)), and is converted to the
    (epsilon, delta) guarantee of that noise. The two epsilons differ.

    Args:
        order: The order of the Renyi divergence, above 1.
        epsilon: The bound on that divergence.

    >>> round(Renyi(2, 0.1).converted(delta=1e-5), 2)
    1.2
    """

    order: float
    epsilon: float

    def __post_init__(self) -> None:
        if not (isinstance(self.order, Real) and 1 < self.order <= 1e6):
            raise InputError(
                f"The Renyi order is {self.order!r}. Give a number above 1 and at most a million, "
                "such as 2."
            )
        object.__setattr__(self, "order", float(self.order))
        object.__setattr__(self, "epsilon", checked_epsilon(self.epsilon, "Renyi epsilon"))

    def converted(self, delta: float) -> float:
        """The epsilon at `delta` of Gaussian noise that just gives this guarantee."""
        multiplier = min(math.sqrt(self.order / (2 * self.epsilon)), 1e100)
        epsilon = composed_epsilon([Event(multiplier)], delta)
        if not 0 < epsilon <= MAX_EPSILON:
            raise InputError(
                f"Renyi epsilon {self.epsilon:g} at order {self.order:g} is epsilon {epsilon:g} "
                f"at delta {delta:g}. Give a {'smaller' if epsilon else 'larger'} one."
            )
        return epsilon


@lru_cache(maxsize=1024)
def _numerical(history: tuple[Steps, ...], delta: float) -> float:
    from eranos.privacy.prv import rounding_error, upper_bound

    # Whole-table steps are exactly one step, and the accountant errs less on fewer.
    whole = math.fsum(count / multiplier**2 for multiplier, rate, count in history if rate == 1)
    sampled = [part for part in history if part.rate < 1]
    if not sampled:
        return composed_epsilon([Event(whole**-0.5)], delta)
    steps = [*sampled, Steps(whole**-0.5, 1.0, 1)] if whole else sampled
    # The central limit is too low to report, but sets the accountant's error at about 0.5%.
    variance = whole + sum(n * rate**2 * math.expm1(min(m**-2, 9)) for m, rate, n in sampled)
    rough = composed_epsilon([Event(variance**-0.5)], delta)
    error = min(max(rough / 200, 1e-4), 0.3)
    return upper_bound(steps, delta, error, rounding_error(sum(count for *_, count in steps)))


def _delta(epsilon: float, multiplier: float) -> float:
    """An upper bound on delta, allowing for the rounding error of two nearly equal terms."""
    half, drift = 0.5 / multiplier, epsilon * multiplier
    first = math.exp(log_ndtr(half - drift))
    second = math.exp(epsilon + log_ndtr(-half - drift))
    return first - second + _CURVE_ERROR * first


def _least(holds: Callable[[float], bool]) -> float:
    """Bisect for where a condition starts to hold, and return a point at which it does."""
    low, high = 0.0, 1.0
    while not holds(high):
        low, high = high, 2 * high
    while high - low > 1e-14 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high

"""A guarantee stated as Renyi differential privacy."""

import math
from dataclasses import dataclass
from numbers import Real

from eranos.errors import InputError
from eranos.privacy.accounting import MAX_EPSILON, Event, checked_epsilon, composed_epsilon


@dataclass(frozen=True)
class Renyi:
    """(order, epsilon)-Renyi differential privacy, which can stand wherever an epsilon is given.

    It is converted to the (epsilon, delta) guarantee of the same noise. The two epsilons differ:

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

"""From values to the worth of each party's reward."""

import numpy as np

from eranos.arrays import Floats


def graded(values: Floats, total: float, rho: float) -> Floats:
    """total x (value / top value)^rho, and 0 for a value that is not positive, even at rho 0."""
    fractions = np.zeros(len(values))
    earning = values > 0
    fractions[earning] = (values[earning] / values.max()) ** rho
    return total * fractions


def targets(values: Floats, alone: Floats, total: float, rho: float) -> Floats:
    """The graded worth, raised to what a party has alone, and capped at what there is to give.

    >>> targets(np.array([5.0, 3.0]), np.array([7.0, 5.0]), 8.0, rho=1.0)
    array([8., 5.])
    """
    return np.minimum(np.maximum(graded(values, total, rho), alone), total)

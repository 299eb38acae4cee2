"""From values to the worth of each party's reward."""

import numpy as np

from eranos.arrays import Bools, Floats

_ALL_BREAKAWAYS = 12


def graded(values: Floats, total: float, rho: float) -> Floats:
    """total x (value / top value)^rho, and 0 for a value that is not positive, even at rho 0."""
    fractions = np.zeros(len(values))
    earning = values > 0
    fractions[earning] = (values[earning] / values.max()) ** rho
    return total * fractions


def largest_rho(values: Floats, total: float, coalitions: Bools, worth: Floats) -> float:
    """The largest rho, from 0 to 1, at which each coalition has a member graded at its `worth`.

    A coalition in which no value is positive is left out, since no rho would serve it.

    >>> round(largest_rho(np.array([5.0, 3.0]), 8.0, np.eye(2) > 0, np.array([7.0, 5.0])), 4)
    0.9201
    """
    best = np.where(coalitions, values, 0).max(axis=1)
    binding = (best > 0) & (best < values.max() * (1 - 1e-12)) & (worth > 0)
    if not (total > 0 and binding.any()):
        return 1.0
    bounds = np.log(worth[binding] / total) / np.log(best[binding] / values.max())
    return float(np.clip(bounds.min(), 0, 1)) + 0.0


def breakaways(values: Floats) -> Bools:
    """The coalitions that stability is judged on.

    Among many parties those are each party alone, and each with everyone valued below it. That is
    enough wherever no coalition is worth more than a larger one that contains it.
    """
    if len(values) <= _ALL_BREAKAWAYS:
        return np.asarray(np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1 > 0)
    return np.vstack([np.eye(len(values), dtype=bool), values <= values[:, None]])


def targets(values: Floats, alone: Floats, total: float, rho: float) -> Floats:
    """The graded worth, raised to what a party has alone, and capped at what there is to give.

    >>> targets(np.array([5.0, 3.0]), np.array([7.0, 5.0]), 8.0, rho=1.0)
    array([8., 5.])
    """
    return np.minimum(np.maximum(graded(values, total, rho), alone), total)

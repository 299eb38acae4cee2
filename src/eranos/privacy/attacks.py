"""The best that a membership attacker can do against Gaussian noise.

Telling two neighboring tables apart is exactly as hard as telling N(0, 1) from N(mu, 1), where mu
is one over the noise multiplier (Dong, Roth and Su 2022).
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from eranos.arrays import Floats
from eranos.privacy.accounting import noise_multiplier


def separation(epsilon: float | None, delta: float) -> float:
    return np.inf if epsilon is None else 1 / noise_multiplier(epsilon, delta)


def best_accuracy(mu: float) -> float:
    """How often the attacker is right about someone who is in the table half the time.

    >>> round(best_accuracy(separation(1.0, 1e-5)), 3)
    0.553
    """
    return float(ndtr(mu / 2))


def best_power(mu: float, false_alarms: ArrayLike) -> Floats:
    """The fraction of members found by an attacker who wrongly names that fraction of others."""
    return np.asarray(ndtr(ndtri(false_alarms) + mu))

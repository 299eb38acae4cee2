"""Adam's learning rate, where a study leaves it open. It comes from the public network alone."""

import math

import numpy as np

from eranos.inference.network import Network
from eranos.privacy.isolation import generators_of, reseeded

_PROBES = 32
# The least and the greatest noise that are tried. So many halvings find it within 1%.
_RANGE, _HALVINGS = (1e-4, 3.0), 9


def automatic_rate(network: Network, steps: int, device: str | None = None) -> float:
    """Under noise alone, Adam moves each weight by about the rate times the root of the steps."""
    return max(unit_noise(network, device) / math.sqrt(steps), 1e-6)


def unit_noise(network: Network, device: str | None = None) -> float:
    """The deviation of noise on every trained weight that moves the outputs on the probes by 1."""
    start, outputs = network._start, network._evaluator(network._probes[:_PROBES], device)
    direction, own = np.random.RandomState(0).normal(size=len(start)), generators_of(outputs)

    def centered(size: float) -> np.ndarray:
        # A random layer draws alike each time.
        with reseeded(own, seed=0):
            found = outputs(start + size * direction)
        return found - found.mean(axis=1, keepdims=True) if found.shape[1] > 1 else found

    before, (low, high) = centered(0), _RANGE
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        small = np.mean((centered(middle) - before) ** 2) < 1
        low, high = (middle, high) if small else (low, middle)
    return float(f"{math.sqrt(low * high):.2g}")

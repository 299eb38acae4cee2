"""The usual baseline: average the marginals along random orders of arrival."""

from dataclasses import dataclass

import numpy as np

from eranos.arrays import Floats, Ints
from eranos.games.evaluator import CELLS, Evaluator
from eranos.games.sampling import Estimate, widening


@dataclass(eq=False)
class Permutations:
    """Each order is paired with its reverse.

    An order stops once it is within `truncation` of everyone's worth, as a fraction of what
    everyone adds. The later players then count 0, which biases the values.
    """

    evaluator: Evaluator
    weights: Floats
    truncation: float | None

    def __post_init__(self) -> None:
        self._pairs, self._moments = 0, np.zeros((4, self.evaluator.count))

    @property
    def least(self) -> int:
        return 2 + 4 * (self.evaluator.count - 1)

    def grow(self, evaluations: int) -> None:
        evaluator, count = self.evaluator, self.evaluator.count
        stop, _ = evaluator.tally.used + evaluations, evaluator.ends
        while pairs := min((stop - evaluator.tally.used) // (2 * count - 2), CELLS // 16 // count):
            orders = evaluator.rng.permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
            added = self._marginals(np.vstack([orders, orders[:, ::-1]]))
            paired = (added[:pairs] + added[pairs:]) / 2
            self._pairs += pairs
            self._moments += [(paired**power).sum(axis=0) for power in (1, 2, 3, 4)]

    def estimate(self) -> Estimate | None:
        if self._pairs < 2:
            return None
        pairs, (mean, second, third, fourth) = self._pairs, self._moments / self._pairs
        spread = (second - mean**2).clip(0)
        fourth += mean * (6 * mean * second - 4 * third - 3 * mean**3)
        wider = widening(pairs * spread, pairs * fourth)
        return Estimate(mean, np.sqrt(spread / (pairs - 1)) * wider)

    def _marginals(self, orders: Ints) -> Floats:
        (empty, whole), count = self.evaluator.ends, self.evaluator.count
        members, added = np.zeros(orders.shape, dtype=bool), np.zeros(orders.shape)
        going, worth = np.arange(len(orders)), np.full(len(orders), empty)
        for size, arrivals in enumerate(orders.T):
            members[going, arrivals[going]] = True
            now = self.evaluator(members[going]) if size < count - 1 else whole
            added[going, arrivals[going]] = count * self.weights[size] * (now - worth[going])
            worth[going] = now
            if self.truncation:
                going = going[abs(whole - worth[going]) >= self.truncation * abs(whole - empty)]
        return added

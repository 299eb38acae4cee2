"""Every player's semivalue as one of them tries many releases, from a single set of coalitions."""

from dataclasses import dataclass
from math import comb

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.games.coalitions import subsets

_BACKGROUNDS = 256


@dataclass(frozen=True, eq=False)
class Backgrounds:
    """Groups of the others, and how each value moves with the worth of a group plus the mover.

    A semivalue is linear in the game, and only those worths change. `own` has a weight for each
    group, and `others` a row of them. They are exact where every group is listed.
    """

    members: Bools
    own: Floats
    others: Floats

    @classmethod
    def of(cls, weights: Floats, rng: np.random.Generator) -> "Backgrounds":
        """`weights[k]` is the chance that a player joins k others."""
        count = len(weights) - 1
        if 2**count <= 2 * _BACKGROUNDS:
            members = subsets(0, 2**count, count)
            listed = np.array([comb(count, size) for size in range(count + 1)])
        else:
            # What a player adds varies most among small groups.
            effort = weights / np.arange(1, count + 2)
            listed = np.ceil(_BACKGROUNDS * effort / effort.sum()).astype(np.int64)
            listed[[0, -1]] = 1
            sizes = np.repeat(np.arange(count + 1), listed.clip(1))
            members = rng.random((len(sizes), count)).argsort(axis=1) < sizes[:, None]
        sizes = members.sum(axis=1)
        chance = 1 / listed.clip(1)[sizes]
        own = weights[sizes] * chance
        joining = np.append(weights, 0)[sizes + 1] * (sizes + 1) / (count - sizes).clip(1) * chance
        return cls(members, own, np.where(members, own[:, None], -joining[:, None]))

    def moved(self, changes: Floats, place: int) -> Floats:
        """From a column of changes in the groups' worths, to a row of changes in the values."""
        return np.insert(changes.T @ self.others, place, self.own @ changes, axis=1)

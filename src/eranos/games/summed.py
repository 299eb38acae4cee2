"""A game whose worth depends only on the sum of its members' summaries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from eranos.arrays import Bools, Floats, Ints
from eranos.games.coalitions import subsets

# The most numbers in one array, and the most coalitions in one block of the table.
_NUMBERS, _BLOCK = 2**21, 2**19


@dataclass(frozen=True, eq=False)
class Summed:
    """A game's function, in a form that spares adding up each coalition from the start.

    `summaries` has a row for each player. `worth(a, b)` scores every sum a[i] + b[j], at about
    `cost` multiply-adds each. With `matrices`, the worth is roughly a function of the spectrum of
    the identity plus their sum.
    """

    summaries: Floats
    worth: Callable[[Floats, Floats], Floats]
    cost: float
    matrices: Floats | None = None

    def __call__(self, members: Bools) -> Floats:
        parts = np.array_split(members, 1 + len(members) * max(self.summaries.shape) // _NUMBERS)
        return np.concatenate([self.of(part @ self.summaries) for part in parts])

    def of(self, sums: Floats) -> Floats:
        return self.worth(np.zeros((1, sums.shape[1])), sums).ravel()

    def table(self) -> Iterator[Floats]:
        """Every coalition, in blocks whose rows are all the subsets of the first few players."""
        count, width = self.summaries.shape
        room = max(_NUMBERS // width, 1)
        low = min(count, 11, room.bit_length() - 1)
        inner, outer = subsets(0, 2**low, low) @ self.summaries[:low], self.summaries[low:]
        step = min(_BLOCK >> low, room)
        for start in range(0, 2 ** len(outer), step):
            stop = min(start + step, 2 ** len(outer))
            yield self.worth(subsets(start, stop, len(outer)) @ outer, inner)

    def around(self, members: Ints, spare: int, joining: Ints, leaving: Ints) -> Floats:
        """The members, then they and the spare, then one joining those, then one leaving these."""
        base = self.summaries[members].sum(axis=0, keepdims=True)
        larger = base + self.summaries[spare]
        joined = self.worth(base, self.summaries[joining])[0]
        left = self.worth(larger, -self.summaries[leaving])[0]
        return np.concatenate([self.of(np.vstack([base, larger])), joined, left])

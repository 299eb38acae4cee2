"""A game's worth on the coalitions that an audit looks at: all of them, or else a sample."""

from dataclasses import dataclass

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.games import Game
from eranos.games.coalitions import distinct, subsets

MOST_ENUMERATED = 16
_SAMPLED = 64


@dataclass(frozen=True, eq=False)
class Coalitions:
    """`worths` are beyond the empty coalition's. `joined[c, i]` is that of c with player i.

    The first coalition is empty, and the last is everyone.
    """

    players: tuple[str, ...]
    members: Bools
    worths: Floats
    joined: Floats
    complete: bool

    @classmethod
    def of(cls, game: Game, rng: np.random.Generator) -> "Coalitions":
        count = len(game.players)
        if complete := count <= MOST_ENUMERATED:
            members = subsets(0, 2**count, count)
            worths = game(members)
            joined = worths[np.arange(2**count)[:, None] | 1 << np.arange(count)]
        else:
            # Players differ most in small coalitions.
            sizes = np.geomspace(1, count - 1, _SAMPLED).round()
            drawn = rng.permuted(np.arange(count) < np.array([0, *sizes, count])[:, None], axis=1)
            members = distinct(drawn)
            worths = game(members)
            joined = np.array([game(row | np.eye(count, dtype=bool)) for row in members])
        return cls(game.players, members, worths - worths[0], joined - worths[0], complete)

    @property
    def alone(self) -> Floats:
        return np.asarray(self.joined[0])

    @property
    def total(self) -> float:
        return float(self.worths[-1])

    def advantages(self) -> Floats:
        """Entry (i, j) is the least by which i adds more than j, where neither is in."""
        absent = ~self.members
        return np.array(
            [
                np.where(absent[:, [i]] & absent, self.joined[:, [i]] - self.joined, np.inf).min(0)
                for i in range(len(self.players))
            ]
        )

    def idle(self, tolerance: float) -> Bools:
        return np.asarray((abs(self.joined - self.worths[:, None]) <= tolerance).all(axis=0))

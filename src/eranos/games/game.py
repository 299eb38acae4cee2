"""A game: a batched function from coalitions to numbers."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from eranos.arrays import Bools, Floats
from eranos.display.text import quoted
from eranos.errors import InputError


@dataclass(frozen=True, init=False)
class Game:
    """Named players, and what each coalition of them is worth.

    `value` takes a boolean array of shape (m, n), with a row for each coalition and a column
    for each player, and returns m numbers.

    >>> majority = Game(["a", "b", "c"], lambda members: members.sum(axis=1) >= 2)
    >>> majority([[True, False, False], [True, False, True]])
    array([0., 1.])
    """

    players: tuple[str, ...]
    value: Callable[[Bools], ArrayLike]

    def __init__(self, players: Iterable[str], value: Callable[[Bools], ArrayLike]) -> None:
        object.__setattr__(self, "players", tuple(players))
        object.__setattr__(self, "value", value)
        if not self.players:
            raise InputError("The game has no players. Name at least one.")
        if repeated := [name for name, count in Counter(self.players).items() if count > 1]:
            raise InputError(f"The game names {quoted(repeated)} twice. Name each player once.")

    def __call__(self, coalitions: ArrayLike) -> Floats:
        members = np.array(coalitions, dtype=bool, ndmin=2)
        if members.ndim != 2 or members.shape[1] != len(self.players):
            raise InputError(
                f"The coalitions have shape {members.shape}. "
                f"Give one row for each, with {len(self.players)} columns."
            )
        values = np.asarray(self.value(members), dtype=np.float64)
        if values.shape != (len(members),):
            raise InputError(
                f"The game's function returned shape {values.shape} for {len(members)} coalitions. "
                "Return one number for each row."
            )
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            names = [self.players[index] for index in np.flatnonzero(members[bad[0]])]
            raise InputError(
                f"The game's function returned {values[bad[0]]} for the coalition "
                f"[{quoted(names)}]. Return a finite number, for the empty coalition too."
            )
        return values

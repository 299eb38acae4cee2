"""Shapley values from every coalition."""

from math import comb

import numpy as np

from eranos.arrays import Floats, Rng
from eranos.errors import InputError
from eranos.games.game import Game
from eranos.games.values import Values

MAX_PLAYERS = 20
_BATCH = 4096


def shapley(game: Game, *, max_evaluations: int | None = None, rng: Rng = None) -> Values:
    """Each player's marginal contribution, averaged over every order of arrival.

    The values sum to v(everyone) - v(no one). All 2^n coalitions are evaluated, so the result is
    exact and `rng` is not drawn from. A game that needs more than `max_evaluations` (by default
    2^20) is refused.

    >>> gloves = Game(["left", "spare", "right"], lambda m: (m[:, 0] | m[:, 1]) & m[:, 2])
    >>> shapley(gloves).values.round(3)
    array([0.167, 0.167, 0.667])
    """
    n = len(game.players)
    limit = 2**MAX_PLAYERS if max_evaluations is None else max_evaluations
    if 2**n > limit:
        raise InputError(
            f"Exact Shapley values for {n} players take 2^{n} evaluations, and the limit is "
            f"{limit:,}. Raise max_evaluations, or group the players."
        )
    values = _fold(_tabulate(game), n)
    return Values(game.players, values, np.zeros(n), evaluations=2**n, exact=True)


def _tabulate(game: Game) -> Floats:
    """Evaluate every coalition. Bit i of an entry's index says whether player i is in it."""
    bits = 1 << np.arange(len(game.players))
    table = np.empty(2 ** len(bits))
    for start in range(0, len(table), _BATCH):
        indices = np.arange(start, min(start + _BATCH, len(table)))
        table[indices] = game(indices[:, None] & bits != 0)
    return table


def _fold(table: Floats, n: int) -> Floats:
    """Turn the table into values in O(2^n), by halving it once for each player.

    With p(k) the weight of joining k others, a coalition S counts p(|S| - 1) for its members and
    -p(|S|) for the rest. So everyone pays the sum of p(|S|) v(S), and members get both back.
    """
    table = table - table[0]
    sizes = np.bitwise_count(np.arange(len(table)))
    joining = np.array([1 / (n * comb(n - 1, k)) for k in range(n)] + [0.0])
    joined = np.roll(joining, 1)
    paid = joining[sizes] @ table
    weighted = (joining + joined)[sizes] * table
    values = np.empty(n)
    for player in reversed(range(n)):
        without, with_player = np.split(weighted, 2)
        values[player] = with_player.sum() - paid
        weighted = without + with_player
    return values

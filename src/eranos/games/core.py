"""Divisions of the total that leave every coalition as little reason as possible to walk out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from eranos.arrays import Bools, Floats, Rng, frozen
from eranos.display.result import View
from eranos.errors import InputError
from eranos.games import programs, sampling
from eranos.games.coalitions import distinct, subsets
from eranos.games.evaluator import Evaluator, evaluating
from eranos.games.game import Game
from eranos.games.options import Options, Plan, planned
from eranos.games.programs import Claims
from eranos.games.sampling import Estimate
from eranos.games.values import Values

Solver = Callable[[Claims], tuple[Floats, float]]

# The programs are dense, and their time grows about as the cube of the players.
MOST_PLAYERS = 1000
_HALVES = 4


@dataclass(frozen=True, repr=False, eq=False)
class Division(Values):
    """`subsidy` is the most that any coalition could gain by leaving. At 0 or below, none would.

    From a sample it is a lower bound, and `stderr` is how far the values move in half the sample.
    """

    subsidy: float = 0.0

    def _view(self) -> View:
        verdict = "No coalition gains by leaving" if self.subsidy <= 0 else "A coalition gains"
        among = "" if self.exact else ", among those sampled"
        return replace(
            super()._view(), notes=[f"{verdict}{among}: the subsidy is {self.subsidy:.4g}."]
        )


def least_core(
    game: Game, *, max_evaluations: int | None = None, rng: Rng = None, **options: Unpack[Options]
) -> Division:
    """The most even division among those that need the least subsidy. Options as in `shapley`.

    It is exact up to 20 players by default, and otherwise answers to a sample of coalitions.

    >>> majority = Game("abc", lambda members: members.sum(axis=1) >= 2)
    >>> round(least_core(majority).subsidy, 4)
    0.3333
    """
    return _divided(game, programs.least_core, planned(max_evaluations, rng, options))


def nucleolus(
    game: Game, *, max_evaluations: int | None = None, rng: Rng = None, **options: Unpack[Options]
) -> Division:
    """The one division that makes the largest shortfall least, then the next largest, and so on.

    Each player gets at least its worth alone. Where the total is too small for that, as is usual
    with information, the result is the prenucleolus. Options and sampling as in `least_core`.
    """
    return _divided(game, programs.nucleolus, planned(max_evaluations, rng, options))


def _divided(game: Game, solver: Solver, plan: Plan) -> Division:
    with evaluating(game, plan) as evaluator:
        count, sampler = evaluator.count, _Coalitions(evaluator, solver)
        if count > MOST_PLAYERS:
            raise InputError(
                f"The least core and the nucleolus take at most {MOST_PLAYERS:,} players, and "
                f"there are {count:,}. Group them, or use a semivalue such as shapley."
            )
        enumerable = 2**count <= sampling.ENUMERATED
        default = 2**count if enumerable else max(sampling.SAMPLED, 20 * count)
        estimate = sampling.sampled(sampler, evaluator, sampling.allowance(evaluator, default))
    found = sampling.finished(estimate, evaluator, sampler.least)
    used, method = evaluator.tally.used, "exact" if found.exact else "sampled"
    return Division(
        game.players, found.values, found.stderr, used, found.exact, method, found.subsidy or 0.0
    )


@dataclass(eq=False)
class _Coalitions:
    """Each player alone and left out, which bounds every share, and then others of every size."""

    evaluator: Evaluator
    solver: Solver

    def __post_init__(self) -> None:
        self._members = np.zeros((0, self.evaluator.count), dtype=bool)
        self._worths = np.zeros(0)

    @property
    def least(self) -> int:
        return int(min(2 + 4 * self.evaluator.count, 2**self.evaluator.count))

    def grow(self, evaluations: int) -> None:
        evaluator = self.evaluator
        stop, (empty, _) = evaluator.tally.used + evaluations, evaluator.ends
        goal = min(len(self._worths) + stop - evaluator.tally.used, 2**evaluator.count - 2)
        members = _extended(self._members, goal, evaluator.rng)
        worths = evaluator(members[len(self._worths) :]) - empty
        self._members, self._worths = members, np.concatenate([self._worths, worths])

    def estimate(self) -> Estimate | None:
        count, rng = self.evaluator.count, self.evaluator.rng
        if len(self._worths) + 2 < self.least or not self.evaluator.tally.used:
            return None
        total = float(np.diff(self.evaluator.ends)[0])
        if count == 1:
            return Estimate(frozen([total]), np.zeros(1), exact=True)
        values, subsidy = self.solver(Claims(self._members, self._worths, total))
        if len(self._worths) + 2 == 2**count:
            return Estimate(values, np.zeros(count), True, subsidy)
        moves = []
        for _ in range(_HALVES // 2):
            side = rng.random(len(self._worths)) < 0.5
            for kept in (side, ~side):
                kept = kept | (np.arange(len(kept)) < 2 * count)
                half = Claims(self._members[kept], self._worths[kept], total)
                moves.append(self.solver(half)[0] - values)
        return Estimate(values, np.sqrt(np.mean(np.square(moves), axis=0)), False, subsidy)


def _extended(rows: Bools, goal: int, rng: np.random.Generator) -> Bools:
    count = rows.shape[1]
    if not len(rows) and goal == 2**count - 2:
        return subsets(1, goal + 1, count)
    rows = rows if len(rows) else np.vstack([np.eye(count) > 0, np.eye(count) == 0])
    while len(rows) < goal:
        if 2**count <= 2 * goal:
            more = rng.permutation(subsets(1, 2**count - 1, count))
        else:
            more = rng.permuted(np.arange(count) < rng.integers(2, count - 1, (goal, 1)), axis=1)
        rows = distinct(np.vstack([rows, more]))
    return rows[:goal]

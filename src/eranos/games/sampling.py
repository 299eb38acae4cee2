"""Run a sampler in waves, until its evaluations, its time or its target error is reached."""

import warnings
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtri, stdtrit

from eranos.arrays import Floats
from eranos.errors import EranosWarning, InputError
from eranos.games.evaluator import Evaluator
from eranos.games.tally import OutOfTime, Tally

# By default a plain function is enumerated up to so many coalitions, and sampled so many times.
ENUMERATED, SAMPLED = 2**20, 50_000
# The multiply-adds that a summed game may take by default: 25 players' surprise at 10 parameters.
WORK = 600 * 2**25
# Without a limit of its own, a target error may take this many times the default evaluations.
_PERSISTENCE = 100


@dataclass(frozen=True, eq=False)
class Estimate:
    values: Floats
    stderr: Floats
    exact: bool = False
    subsidy: float | None = None
    caveat: str | None = None


class Sampler(Protocol):
    @property
    def least(self) -> int:
        """The fewest evaluations that give an estimate."""

    def grow(self, evaluations: int) -> None:
        """Use at most this many more. If time runs out, what was there before still stands."""

    def estimate(self) -> Estimate | None:
        """None until a first wave is complete."""


def widening(squares: Floats, fourths: Floats) -> Floats:
    """How much wider than its standard error's a 95% interval must be, by Student's t.

    The arguments sum the second and fourth powers of independent terms. Where a few of those
    dominate, the error is itself uncertain, and is usually too small.
    """
    ratio = np.divide(squares**2, fourths, out=np.ones_like(squares), where=fourths > 0)
    return np.asarray(stdtrit(np.maximum(3 * ratio - 2, 2), 0.975) / ndtri(0.975))


def enumerable(evaluator: Evaluator) -> bool:
    """Whether the limit, or else the default, allows for every coalition."""
    limit, summed = evaluator.plan.max_evaluations, evaluator.summed
    if limit is None:
        limit = max(int(min(WORK / summed.cost, 2**26)), 2**10) if summed else ENUMERATED
    return bool(2**evaluator.count <= limit)


def allowance(evaluator: Evaluator, default: int) -> int:
    plan = evaluator.plan
    if plan.max_evaluations is not None:
        return plan.max_evaluations
    return default * (_PERSISTENCE if plan.target_stderr else 1)


def sampled(sampler: Sampler, evaluator: Evaluator, limit: int) -> Estimate | None:
    """None means that time ran out before there was an estimate."""
    tally, target = evaluator.tally, evaluator.plan.target_stderr
    if limit < sampler.least:
        raise InputError(
            f"max_evaluations is {limit:,}, and an estimate with its error takes at least "
            f"{sampler.least:,} for these {evaluator.count:,} players. Raise it to that, or to "
            f"2^{evaluator.count} for the exact answer."
        )
    wave = sampler.least if tally.max_seconds or target else limit
    if target and not tally.max_seconds:
        # An error that is judged from very few coalitions can meet its target by luck.
        wave = max(2 * wave, 20 * evaluator.count)
    while (wave := min(wave, limit - tally.used)) > 0:
        before = tally.used
        # With a target, the limit is only a cap, and no forecast of the work.
        tally.expected = before + wave if target else limit
        try:
            sampler.grow(wave)
        except OutOfTime:
            break
        if tally.used == before:
            # The wave was too small for one more round, or there is nothing left to draw.
            if wave >= min(limit - tally.used, tally.affordable / 2):
                break
            wave *= 2
            continue
        wave = tally.used
        if target and (found := sampler.estimate()) and not found.caveat:
            if (worst := float(found.stderr.max())) <= target:
                return found
            wave = int(wave * min(max(1.1 * (worst / target) ** 2 - 1, 0.25), 2))
        # A wave that is cut short is lost, so each takes only part of the time that is left.
        wave = int(min(wave, tally.affordable / 2))
    return sampler.estimate()


def finished(found: Estimate | None, evaluator: Evaluator, least: int) -> Estimate:
    """Say what the caller of the public function should know."""
    if found is None:
        raise too_slow(evaluator.tally, least)
    target, worst = evaluator.plan.target_stderr, found.stderr.max()
    if found.caveat:
        warnings.warn(found.caveat, EranosWarning, stacklevel=4)
    elif target and worst > target:
        missed = (
            f"The largest standard error is {worst:.3g} after {evaluator.tally.used:,} "
            f"evaluations, above the target of {target:g}. Allow more evaluations or time."
        )
        warnings.warn(missed, EranosWarning, stacklevel=4)
    return found


def too_slow(tally: Tally, least: int) -> InputError:
    return InputError(
        f"In {tally.max_seconds:g} seconds the game gave {tally.used:,} evaluations, too few for "
        f"an answer. {tally.forecast(least)}. Raise max_seconds."
    )

"""Fine-tune a reward's weights on a party's raw rows. It is not private.

A reward holds noise as well as knowledge, and training does not remove noise from the directions
that the rows say nothing about. So the party trains from the reward, from the reward shrunk toward
the public start, and from that start. Its held-out rows choose.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from eranos.arrays import Floats
from eranos.inference.fitting import Attempt, Fitter, Lessons, sharpness
from eranos.study.mlp import as_logits

# How much of the way from the public start to the reward each further run begins.
_KEPT = (0.4, 1.0)
# In standard errors of the held-out loss.
_CLEAR_LEAD = 2
# With fewer rows of a class than this, a party learns it from the reward too.
_FEW = 3
# So many of its rows are enough to tell whether a reward can teach.
_JUDGES = 1000


def fine_tuned(
    fitter: Fitter,
    reward: Floats,
    alone: Attempt | None = None,
    show: Callable[[int, int], None] = lambda done, total: None,
) -> Floats:
    """`alone` is the fitter's attempt from the public start, if the caller already has it."""
    start, lessons = fitter.network._start, _lessons(fitter, reward)
    if not fitter.folds:
        return fitter.finished(fitter.attempt(reward, lessons))
    starts = [start + kept * (reward - start) for kept in _KEPT]
    total, attempts = len(starts) + 2, list[Attempt]()
    for begun in starts:
        show(len(attempts), total)
        attempts.append(fitter.attempt(begun, lessons))
    show(total - 2, total)
    anew = alone if alone and not lessons else fitter.attempt(start, lessons)
    show(total - 1, total)
    best = min(attempts, key=lambda one: one.verdict.loss)
    # The further the reward itself is behind, the clearer its lead must be, since that may be luck.
    # But the rows cannot speak for classes that they lack, and there a tie goes to the reward.
    as_given = fitter.judged([reward] * len(fitter.folds))
    lead = -1 if lessons else np.clip(as_given.behind(anew.verdict), 0, _CLEAR_LEAD)
    return fitter.finished(best if anew.verdict.behind(best.verdict) > lead else anew)


def _lessons(fitter: Fitter, reward: Floats) -> Lessons | None:
    """The probes that the reward puts in classes which the party lacks, and would unlearn."""
    classes, y = len(fitter.study.target.outcomes), fitter.y.astype(np.int64)
    if not (classes and len(y) and (lacking := np.bincount(y, minlength=classes) < _FEW).any()):
        return None
    judges = np.random.default_rng(0).permutation(len(y))[:_JUDGES]
    own, probes = (
        as_logits(fitter.outputs(reward, x).T).T for x in (fitter.x[judges], fitter.network._probes)
    )
    # A reward that is wrong on the party's own classes would teach it only mistakes.
    if np.mean(own.argmax(axis=1) == y[judges]) < (1 + 1 / classes) / 2:
        return None
    if not len(taught := np.flatnonzero(lacking[probes.argmax(axis=1)])):
        return None
    probabilities = softmax(sharpness(own, fitter.y[judges]) * probes[taught], axis=1)
    return Lessons(fitter.network._probes[taught], probabilities, len(taught) / len(probes))

"""How sure a privately trained classifier may be, from its party's noisy tally of outcomes.

Clipping caps the pull of every surprising row, so DP-SGD overstates the likelier class, and the
mediator has no labels to see that by. A tally counts rows by the model's score and by their
outcome. With two classes the score is the log odds of the second, and the outcome is the class.
With more it is the log odds of the likeliest class, and the outcome is whether that was right.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from eranos.arrays import Floats

# A row is split between the two nearest scores, so that rounding cannot move it far.
SCORES = np.array([-6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6.0])
# The prior's deviations, for the logarithm of the factor on the logits and for their shift.
_PRIOR_SD = np.array([1.0, 1.5])
# About the variance of one row's outcome.
_OUTCOME = 0.15


def tallied(outputs: Floats, y: Floats) -> Floats:
    """Each row's part, by outcome and by score. It adds up to 1.

    >>> tallied(np.array([[1.25]]), np.array([1.0]))[0, 1, 5:9]
    array([0.  , 0.75, 0.25, 0.  ])
    """
    outcomes = y == 1 if outputs.shape[1] <= 2 else y == outputs.argmax(axis=1)
    return np.asarray(np.eye(2)[outcomes.astype(int), :, None] * _binned(outputs)[:, None])


def calibrated(outputs: Floats, counts: Floats, noise: float) -> Floats:
    """The `outputs` on the probes, by Platt's scaling for two classes, or else by a temperature.

    `counts` are the same model's tally, with this deviation of `noise` in each.
    """
    bins = _binned(outputs)
    seen = bins.sum(axis=0) > 0.5
    means, hits, rows = (bins[:, seen] / bins[:, seen].sum(axis=0)).T, counts[1], counts.sum(axis=0)
    variances = noise**2 + _OUTCOME * rows.clip(1)
    toward = {1: [1.0], 2: [-0.5, 0.5]}.get(outputs.shape[1], [0.0])

    def scaled(terms: Floats) -> Floats:
        return np.asarray(np.exp(terms[0]) * outputs + terms[1] * np.array(toward))

    def misfit(terms: Floats) -> float:
        gaps = hits[seen] - rows[seen] * (means @ expit(_scores(scaled(terms))))
        return float(np.sum(gaps**2 / variances[seen]) + np.sum((terms / _PRIOR_SD) ** 2))

    exactly = {"ftol": 1e-13, "gtol": 1e-8}
    return scaled(minimize(misfit, [0, 0], bounds=[(-4, 2), (-6, 6)], options=exactly).x)


def _scores(outputs: Floats) -> Floats:
    if outputs.shape[1] <= 2:
        return outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] == 2 else 0)
    ordered = np.sort(outputs, axis=1)
    return np.asarray(ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1))


def _binned(outputs: Floats) -> Floats:
    scores = _scores(np.nan_to_num(outputs, posinf=0, neginf=0))
    return np.column_stack([np.interp(scores, SCORES, one) for one in np.eye(len(SCORES))])

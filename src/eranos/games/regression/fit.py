"""The regression within one size.

A semivalue needs only two things of each size: the mean worth, and its covariance with each
player's membership. A control is a function of the coalition for which both are known exactly. So
whatever part of the worth the controls explain is free of sampling error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from eranos.arrays import Bools, Floats

_PENALTIES = np.array([1e-6, 1e-3, 0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e6])


@dataclass(frozen=True, eq=False)
class Controls:
    """`sample` has a column for each control, less its true mean. `covariance` a row per player."""

    sample: Floats
    covariance: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """`residuals` are left-one-out, and are zero where the size was enumerated.

    `pulls` has a row for each draw: its worth's weight in the mean, and then in each covariance.
    """

    mean: float
    covariance: Floats
    residuals: Floats
    pulls: Floats


def linear(members: Bools, directions: Floats) -> Controls:
    """The members' sum of each column of `directions`."""
    count = members.shape[1]
    share, centered = members[0].mean(), directions - directions.mean(axis=0)
    return Controls(members @ centered, share * (1 - share) * count / (count - 1) * centered)


def population(members: Bools) -> int:
    return comb(members.shape[1], int(members[0].sum()))


def fitted(members: Bools, worths: Floats, controls: Sequence[Controls] = ()) -> Fit:
    """A ridge regression on the memberships and the controls, its penalty left-one-out's choice."""
    (draws, count), mean = members.shape, float(worths.mean())
    bits, target = linear(members, np.eye(count)), worths - mean
    pulls = np.column_stack([np.ones(draws), members - members.mean(axis=0)]) / draws
    if draws == population(members):
        return Fit(mean, target @ pulls[:, 1:], np.zeros(draws), pulls)
    sample = np.hstack([part.sample for part in (bits, *controls)])
    covariance = np.hstack([part.covariance for part in (bits, *controls)])
    center, scale = sample.mean(axis=0), sample.std(axis=0)
    # A control that is constant in the sample has nothing to give but its rounding error.
    scale[scale <= 1e-9 * abs(sample).max(axis=0)] = np.inf
    scale[:count] = members[0].std()
    design = (sample - center) / scale
    spectrum, basis = np.linalg.eigh(design.T @ design)
    rotated, inverses = design @ basis, 1 / (spectrum.clip(0)[:, None] + _PENALTIES)
    slopes = inverses * (target @ rotated)[:, None]
    left_out = (target[:, None] - rotated @ slopes) / np.maximum(
        1 - 1 / draws - rotated**2 @ inverses, 1e-9
    )
    best = np.argmin(np.sum(left_out**2, axis=0))
    # The sample's own figures, corrected by how far it is from the controls' true ones.
    missed = np.vstack([-center / scale, covariance / scale - pulls[:, 1:].T @ design])
    pulls += (rotated * inverses[:, best]) @ (missed @ basis).T
    found = target @ pulls
    return Fit(mean + float(found[0]), found[1:], left_out[:, best], pulls)

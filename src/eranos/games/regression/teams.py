"""A control for games that reward complete teams: a sparse sum of unanimity games, learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb as combinations

from eranos.arrays import Bools, Floats
from eranos.games.regression.fit import Controls

Singles = NDArray[np.float32]

_FOLDS, _MOST_ROWS, _ROWS_A_TEAM = 4, 6000, 15
# Teams are added so many at a time, from a shortlist of so many, up to a most.
_STEP, _SHORTLIST, _MOST_TEAMS = 12, 60, 200


@dataclass(frozen=True, eq=False)
class _Model:
    teams: Bools
    prizes: Floats

    def __call__(self, members: Bools) -> Floats:
        parts = np.array_split(~members, 1 + len(members) // 4096)
        teams = self.teams.T.astype(np.float32)
        return np.concatenate([(absent @ teams == 0) @ self.prizes for absent in parts])

    def moments(self, size: int) -> tuple[float, Floats]:
        """The mean over coalitions of this size, and the covariance with each membership."""
        count, needed = self.teams.shape[1], self.teams.sum(axis=1)
        expected = self.prizes * combinations(count - needed, size - needed) / comb(count, size)
        outsider = (size - needed) / np.maximum(count - needed, 1)
        present = np.where(self.teams, 1, outsider[:, None])
        return float(expected.sum()), expected @ (present - size / count)


def teams(
    members: Mapping[int, Bools],
    worths: Mapping[int, Floats],
    weights: Mapping[int, float],
    rng: np.random.Generator,
) -> dict[int, Controls]:
    """One control for each size. A coalition's entry is from a model that never saw its worth."""
    rows, target = np.vstack(list(members.values())), np.concatenate(list(worths.values()))
    sizes, order = rows.sum(axis=1), rng.permutation(len(rows))
    folds = np.argsort(order) % _FOLDS
    weight = np.repeat([weights[size] for size in members], [len(x) for x in members.values()])
    # Rounded, so that the last bits of a worth cannot settle a tie between two teams.
    target, weight = np.round(target / (abs(target).max() or 1), 8), weight.round(3)
    trainings = (order[folds[order] != fold][:_MOST_ROWS] for fold in range(_FOLDS))
    models = [_pursued(rows[some], target[some], weight[some]) for some in trainings]
    predictions = np.array([model(rows) for model in models])
    unseen = predictions[folds, np.arange(len(rows))]
    # The control is the models' average off the sample. On it, this much must be accounted for.
    gaps, controls = unseen - predictions.mean(axis=0), {}
    for size, some in members.items():
        means, covariances = zip(*(model.moments(size) for model in models), strict=True)
        gap = gaps[sizes == size] / float(comb(rows.shape[1], size))
        covariance = np.mean(covariances, axis=0) + gap @ (some - size / rows.shape[1])
        sample = unseen[sizes == size] - np.mean(means) - gap.sum()
        controls[size] = Controls(sample[:, None], covariance[:, None])
    return controls


def _pursued(members: Bools, worths: Floats, weight: Floats) -> _Model:
    """Weighted least squares, grown greedily. Each new team is an old one with one more player."""
    rows, count = members.shape
    most = min(_MOST_TEAMS, rows // _ROWS_A_TEAM)
    sizes, bits = members.sum(axis=1), members.astype(np.float32)
    levels = (np.unique(sizes)[:, None] == sizes) * weight
    # Orthonormal rows that span each size's own mean and the teams so far.
    basis = np.empty((len(levels) + most + _STEP, rows))
    used = len(levels)
    basis[:used] = levels / np.linalg.norm(levels, axis=1, keepdims=True)
    residual = weight * worths - basis[:used] @ (weight * worths) @ basis[:used]
    scale = max(float(np.linalg.norm(residual)), 1e-300)
    residual /= scale
    found, complete = np.zeros((1, count), dtype=bool), np.ones((1, rows), dtype=np.float32)
    while len(found) <= most and residual @ residual > 1e-16:
        listed = _shortlist(found, complete, bits, weight, residual)
        columns = listed.astype(np.float32) @ (1 - bits.T) == 0
        weighted = columns * weight
        known = weighted @ basis[:used].T
        gram = weighted @ weighted.T
        picks = _picks(gram - known @ known.T, weighted @ residual, 1e-8 * gram.diagonal())
        if not picks:
            break
        fresh = weighted[picks] - known[picks] @ basis[:used]
        fresh = np.linalg.inv(np.linalg.cholesky(fresh @ fresh.T)) @ fresh
        basis[used : used + len(picks)], used = fresh, used + len(picks)
        residual -= fresh @ residual @ fresh
        found, complete = np.vstack([found, listed[picks]]), np.vstack([complete, columns[picks]])
    design = np.vstack([complete[1:] * weight, levels])
    gram = design @ design.T
    prizes = np.linalg.solve(gram + 1e-12 * np.diag(gram.diagonal()), design @ (weight * worths))
    return _Model(found[1:], prizes[: len(found) - 1])


def _shortlist(
    found: Bools, complete: Singles, bits: Singles, weight: Floats, residual: Floats
) -> Bools:
    """The new teams that best split the residual of the coalitions that hold an old one."""
    pull, mass = (weight * residual).astype(np.float32), (weight**2).astype(np.float32)
    held, whole = complete @ (bits * mass[:, None]), (complete @ mass)[:, None]
    spread = np.maximum(held * (1 - held / whole), 0) + 1e-9 * whole
    scores = (complete @ (bits * pull[:, None])) ** 2 / spread * (held < whole * (1 - 1e-5))
    parents, players = np.divmod(np.argsort(-scores, axis=None)[: 8 * _SHORTLIST], bits.shape[1])
    listed = found[parents]
    listed[np.arange(len(listed)), players] = True
    distinct = {team.tobytes(): team for team in (*found, *listed)}
    return np.array(list(distinct.values())[len(found) :][:_SHORTLIST], dtype=bool).reshape(
        -1, bits.shape[1]
    )


def _picks(gram: Floats, pull: Floats, floor: Floats) -> list[int]:
    """Forward selection. A column whose new part is under its `floor` is one already there."""
    picks: list[int] = []
    while len(picks) < min(_STEP, len(pull)):
        length = gram.diagonal()
        gains = np.divide(pull**2, length, out=np.zeros(len(pull)), where=length > floor)
        if gains[best := int(gains.argmax())] <= 0:
            break
        picks.append(best)
        column = gram[best] / length[best]
        pull, gram = pull - column * pull[best], gram - np.outer(column, gram[best])
    return picks

"""A network's updates as evidence, by how each one's weights answer the public probes.

Independent runs end at weights that cannot be compared, and at functions that can. A party's
*response* is its outputs on the probes. Each is read as one shared response plus an error of its
own, as in factor analysis with one factor. Its precision is what its rows and noise would give, and
at most about twice what its correlation with the others shows. Where they are too weak to show it,
standing out from noise of its own size does. So noise says nothing, whatever size it claims.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eranos.arrays import Floats
from eranos.bayes.gaussian import Evidence
from eranos.inference.calibration import calibrated
from eranos.inference.fitting import fitted
from eranos.inference.network import Network
from eranos.messages.release import Update, start_hash
from eranos.study.encoding import Encoding

# Each update is compared with so many copies of itself under random signs, which are pure noise.
_SHUFFLES = 4
# In so many directions, the privacy noise of a step competes with the sampling of the rows.
_DIRECTIONS = 300
# A claim may be this many times the precision that is seen.
_LEEWAY = 2.0
# Weaker witnesses miss some of what a strong party knows, so it may share this much more.
_UNSEEN = 1.1
# No response is surer than this, since the probes are few and no two parties are quite alike.
_MOST_PRECISION, _LEAST_PRECISION = 30.0, 1e-3
# Noise alone gives a response up to about this many times the mean size of its shuffled copies'.
_STANDS_OUT = 1.5
_PASSES = 8
# Parties' errors are partly alike, as when none has trained for long enough. So the evidence claims
# only this part of a precision, or honest parties would be weighed down by chance.
_CLAIMED = 0.5


@dataclass(frozen=True, eq=False)
class Response:
    """What the runs on one cohort learned.

    `outputs` are those of `weights` on the probes, as calibrated by any tally. `pattern` has the
    outputs that it is compared by, with length 1, and `shuffled` the same for noise of its size.
    `excess` is the precision that its length alone shows. `rows` are those that would be as
    informative without privacy, and `noise_part` is how much of its error the privacy makes.
    """

    weights: Floats
    outputs: Floats
    pattern: Floats
    shuffled: Floats
    excess: float
    rows: float
    noise_part: float


class Reading(NamedTuple):
    response: Response
    precision: float


@dataclass(frozen=True, eq=False)
class Responses:
    """The `Decoder` of a network. `runs` has the updates of every cohort that counts."""

    encoding: Encoding
    network: Network
    runs: Sequence[Sequence[Update]] = ()
    # An entry keeps its updates, and so their ids.
    _known: dict[tuple[int, ...], tuple[Sequence[Update], Response]] = field(default_factory=dict)

    def among(self, runs: Iterable[Sequence[Update]]) -> "Responses":
        return replace(self, runs=tuple(runs))

    def evidence(
        self, updates: Sequence[Update], redraw: np.random.Generator | None = None
    ) -> Evidence:
        response, precision = self.reading(updates)
        return self._evidence(response.pattern, precision, redraw, response.noise_part)

    def labeled_evidence(self, x: Any, y: Floats) -> Evidence:
        """Two fits, each to half of the rows, show by their correlation how sure they are."""
        study, start = self.encoding.study, self.network._start
        halves = np.array_split(np.random.RandomState(0).permutation(len(y)), 2)
        fits = (fitted(self.network, study, x[half], y[half], start) for half in halves)
        first, second = (_unit(self._compared(self.outputs(weights))) for weights in fits)
        # Spearman and Brown: the two together have twice the precision of either.
        precision = 2 * _precision(first @ second)
        return self._evidence(_unit(first + second), float(precision))

    def reading(self, updates: Sequence[Update]) -> Reading:
        return self._readings[_key(updates)]

    def precision_in(self, matrix: Floats) -> float:
        """The precision of a response whose evidence has this `matrix`."""
        return float(matrix[0, 0]) * self.encoding.study.model.training.prior_sd**2 / _CLAIMED

    def outputs(self, weights: Floats) -> Floats:
        """On the probes. Raising all of a row's logits changes nothing, so that is taken out."""
        found: Floats = np.nan_to_num(self._evaluated(weights), posinf=0, neginf=0)
        return found - found.mean(axis=1, keepdims=True) if found.shape[1] > 1 else found

    @cached_property
    def _evaluated(self) -> Any:
        return self.network._evaluator(self.network._probes)

    @cached_property
    def _readings(self) -> dict[tuple[int, ...], Reading]:
        for run in self.runs:
            if _key(run) not in self._known:
                self._known[_key(run)] = run, self._response(run)
        found = {_key(run): self._known[_key(run)][1] for run in self.runs}
        readings = map(Reading, found.values(), precisions(list(found.values())).tolist())
        return dict(zip(found, readings, strict=True))

    def _response(self, updates: Sequence[Update]) -> Response:
        start, rate = self.network._start, self.encoding.study.model.training.rate
        origin = start_hash(start)
        # What each update's steps tell of the mean gradient. Without noise they all tell alike.
        told = np.array([one.trained_steps / max(one.multiplier, 1e-6) ** 2 for one in updates])
        if all(one.start == origin for one in updates):
            weights = told / told.sum() @ np.array([one.checkpoints[-1] for one in updates], float)
            learned = weights - start
        else:  # its last weights are mostly the others' work, so it is judged by its own steps
            weights = np.asarray(updates[-1].checkpoints[-1], dtype=np.float64)
            learned = np.sum([one.change for one in updates], axis=0, dtype=np.float64)
        own, rng = self._compared(self.outputs(start + learned)), np.random.RandomState(0)
        signs = (2.0 * rng.randint(2, size=len(start)) - 1 for _ in range(_SHUFFLES))
        noises = np.array([self._compared(self.outputs(start + one * learned)) for one in signs])
        ratio = float(own @ own) / max(float(np.sum(noises**2)) / _SHUFFLES, 1e-300)
        count = max(updates[0].noisy_count, 1)
        sampling, noise = 1 / count, _DIRECTIONS / (rate * count) ** 2 / told.sum()
        outputs, final = self.outputs(weights), updates[-1]
        if final.tally and not self.encoding.study.target.continuous:
            noise_sd = final.multiplier * np.sqrt(final.tally.steps)
            outputs = calibrated(outputs, final.tally.counts, noise_sd)
        return Response(
            weights, outputs, _unit(own), np.array([_unit(one) for one in noises]),
            max(ratio - _STANDS_OUT, 0), 1 / (sampling + noise), noise / (sampling + noise),
        )  # fmt: skip

    def _compared(self, outputs: Floats) -> Floats:
        """Without what takes no learning: each class's level, and more or less of the start."""
        pattern = (outputs - outputs.mean(axis=0)).ravel()
        rest = pattern - pattern @ self._at_start * self._at_start
        # The weights are single precision, so less than this is rounding.
        return np.asarray(rest * (np.linalg.norm(rest) > 1e-5 * np.linalg.norm(outputs)))

    @cached_property
    def _at_start(self) -> Floats:
        outputs = self.outputs(self.network._start)
        return _unit((outputs - outputs.mean(axis=0)).ravel())

    def _evidence(
        self,
        pattern: Floats,
        precision: float,
        redraw: np.random.Generator | None = None,
        noise_part: float = 0.0,
    ) -> Evidence:
        """About fixed random sums of the shared response, each scaled to the prior's variance."""
        study, rng = self.encoding.study, np.random.RandomState(0)
        size, sd = study.size, study.model.training.prior_sd
        used = min(size, len(pattern))
        places, signs = rng.permutation(len(pattern)) % used, 2 * rng.randint(2, size=len(pattern))
        sums = np.sqrt(used) * _unit(np.bincount(places, (signs - 1) * pattern, size))
        precisions = precision * (np.arange(size) < used) * pattern.any()
        shift = np.sqrt(precisions * (1 + precisions)) * sums
        if redraw is not None:
            shift += np.sqrt(noise_part * precisions) * redraw.standard_normal(size)
        return Evidence(np.diag(_CLAIMED * precisions / sd**2), _CLAIMED * shift / sd)


def precisions(responses: Sequence[Response]) -> Floats:
    """Of each response about the shared one, whose own variance is 1.

    One number turns rows into precision. It is the parties' median, so that no one party sets it.
    """
    if not responses:
        return np.zeros(0)
    patterns, rows = np.array([r.pattern for r in responses]), np.array([r.rows for r in responses])
    excess = np.array([one.excess for one in responses]).clip(max=_MOST_PRECISION)
    # As a witness, a party counts only as far as it is confirmed. At first all count alike.
    witnesses = np.ones(len(responses))
    for _ in range(_PASSES):
        parts = np.sqrt(witnesses * (1 + witnesses))[:, None] * patterns
        others = np.array([_unit(one) for one in parts.sum(axis=0) - parts])
        rest = (witnesses.sum() - witnesses).clip(1e-12)
        by_chance = np.vstack([one.shuffled for one in responses]) @ others.T
        # A square is too large by its variance, which would pay noise a little.
        squares = np.vecdot(patterns, others).clip(0) ** 2
        shared = (squares - np.mean(by_chance**2, axis=0) * (1 - squares) ** 2) * (1 + rest) / rest
        seen = np.maximum(_precision(shared), excess / _LEEWAY)
        claimed = (rows * _median(seen / rows, np.sqrt(seen))).clip(max=_MOST_PRECISION)
        confirmed = np.minimum(claimed, _LEEWAY * _precision(_UNSEEN * shared))
        # All move at once, so whole steps would swing.
        witnesses = np.sqrt(witnesses * confirmed.clip(_LEAST_PRECISION))
    # Wrong labels stand out from noise too, so that counts only where witnesses are weak.
    unchecked = np.minimum(claimed, excess / (1 + rest) ** 2)
    return np.asarray(np.maximum(confirmed, unchecked).clip(_LEAST_PRECISION * rows / rows.max()))


def _precision(shared: Any) -> Any:
    """Of a response that has this part of its variance in common with the shared one."""
    shared = np.clip(shared, 0, _MOST_PRECISION / (1 + _MOST_PRECISION))
    return shared / (1 - shared)


def _median(values: Floats, weights: Floats) -> float:
    """Between the two middle values it is their geometric mean, so that it never jumps."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.exp(np.interp(weights.sum() / 2, below, np.log(values[order] + 1e-300))))


def _unit(vector: Any) -> Floats:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-300))


def _key(updates: Sequence[Update]) -> tuple[int, ...]:
    return tuple(map(id, updates))

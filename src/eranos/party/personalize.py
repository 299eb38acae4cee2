"""A party's own model: its reward as a prior, refitted on its raw rows. This is not private."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from eranos.arrays import Floats
from eranos.messages.reward import Reward
from eranos.party.ensembles import Ensemble
from eranos.party.outcomes import Outcomes
from eranos.study.encoding import Encoding
from eranos.study.networks import Layers
from eranos.study.rows import Rows, gathered

# How far from the shared model the party may be, in multiples of the study's offset.
_OFFSET_MULTIPLES = (0.25, 1.0, 4.0, 16.0)
# Priors that ignore the reward, so that a party unlike the others can fall back on its own rows.
_SLOPE_VARIANCES = (0.03, 0.1, 0.3, 1.0, 3.0)
_INTERCEPT_VARIANCE = 0.25
# Log odds and log rates vary more than a target in units of its own scale.
_LOG_WIDENING = 5
# The study's noise variance counts as this many rows when the party's own is estimated.
_PRIOR_ROWS = 2


@dataclass(frozen=True, eq=False)
class OwnRows:
    """X'X, X'y, y'y and the count of encoded rows, neither weighted nor noised."""

    gram: Floats
    moment: Floats
    squares: float
    count: int

    @classmethod
    def of(cls, blocks: Iterable[Rows], size: int) -> "OwnRows":
        total, count = np.zeros((size + 1, size + 1)), 0
        for block in blocks:
            rows = block.labeled()
            z = np.vstack([rows.x, rows.y])
            total += z @ z.T
            count += len(rows)
        return cls(total[:-1, :-1], total[:-1, -1], float(total[-1, -1]), count)

    def residual(self, theta: Floats) -> float:
        return max(float(self.squares - 2 * theta @ self.moment + theta @ self.gram @ theta), 0.0)


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A belief about one party's coefficients and noise, with `freedom` degrees of freedom.

    A model of log odds or log rates has no noise.
    """

    mean: Floats
    covariance: Floats
    noise_variance: float
    freedom: float

    def predictive(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation of a new target or log odds, for each column of `x`."""
        variance = self.noise_variance + np.einsum("in,in->n", self.covariance @ x, x)
        return self.mean @ x, np.sqrt(variance)


Model = LinearModel | Ensemble
Own = OwnRows | Outcomes | Rows


def own_rows(blocks: Iterable[Rows], encoding: Encoding) -> Own:
    """A number's rows reduce to sums. Others are kept, since their fit takes several passes."""
    if encoding.study.kind == "network":
        return gathered((rows.labeled() for rows in blocks), encoding.size)
    if encoding.study.target.type == "number":
        return OwnRows.of(blocks, encoding.size)
    return Outcomes.of(gathered((rows.labeled() for rows in blocks), encoding.size), encoding)


def as_given(reward: Reward, encoding: Encoding) -> Model:
    """The model for a party that brings no rows: its offset from the shared one is unknown."""
    if encoding.study.kind == "network":
        return Ensemble.of(reward.draws, encoding)
    mean, covariance = _moments(reward.draws)
    assumed = encoding.study.model.noise_variance * (encoding.study.target.type == "number")
    noise_variance = float(np.mean(reward.noise_variances or assumed))
    return LinearModel(mean, covariance + encoding.offset, noise_variance, np.inf)


def personalized(reward: Reward, own: Own, encoding: Encoding) -> Model:
    """The model for a party with a reward and rows of its own."""
    if not own.count:
        return as_given(reward, encoding)
    if isinstance(own, Rows):
        return Ensemble.of(reward.draws, encoding).tuned(own, encoding)
    return _averaged(*_moments(reward.draws), own, encoding)


def going_alone(own: Own, encoding: Encoding, start: Floats | None = None) -> Model:
    """The same fit with the study's prior in the reward's place.

    That prior is public, so what it is worth must not count as a gain from joining. A network's
    prior is around its `start`.
    """
    if isinstance(own, Rows):
        layers, spread = Layers.of(encoding), encoding.study.model.training.prior_sd
        start = layers.start() if start is None else start
        return Ensemble.of(layers.fitted(own.x, own.y, encoding, start, spread), encoding)
    return _averaged(encoding.prior.mean, encoding.prior.covariance, own, encoding)


def _averaged(
    mean: Floats, covariance: Floats, own: OwnRows | Outcomes, encoding: Encoding
) -> LinearModel:
    """Average several priors by how well each explains the party's rows.

    Half the prior weight is near the given belief about the shared model, and half ignores it.
    """
    near = [(mean, covariance + k * encoding.offset) for k in _OFFSET_MULTIPLES]
    width = 1 if isinstance(own, OwnRows) else _LOG_WIDENING
    apart = [
        (0 * mean, width * encoding.variances(_INTERCEPT_VARIANCE, v)) for v in _SLOPE_VARIANCES
    ]
    weights = [1 / len(half) for half in (near, apart) for _ in half]
    if isinstance(own, OwnRows):
        noise_variance, freedom = _noise(own, encoding)
        fits = [_updated(*prior, own, noise_variance) for prior in near + apart]
    else:
        noise_variance, freedom = 0.0, np.inf
        fits = [own.fitted(*prior) for prior in near + apart]
    means, covariances, log_evidence = (np.array(part) for part in zip(*fits, strict=True))
    shares = softmax(np.log(weights) + log_evidence)
    mean = shares @ means
    covariance = np.tensordot(shares, covariances, 1) + ((means - mean).T * shares) @ (means - mean)
    return LinearModel(mean, covariance, noise_variance, freedom)


def _moments(draws: Floats) -> tuple[Floats, Floats]:
    """Shrink toward the diagonal, since few draws of many coefficients overstate correlations."""
    count, size = draws.shape
    covariance = np.cov(draws.T).reshape(size, size)
    shrinkage = size / (size + count)
    return draws.mean(axis=0), covariance * (1 - shrinkage + shrinkage * np.eye(size))


def _noise(own: OwnRows, encoding: Encoding) -> tuple[float, float]:
    """The noise variance from a ridge fit, and its degrees of freedom."""
    assumed = encoding.study.model.noise_variance
    penalty = assumed * np.linalg.inv(encoding.variances(_INTERCEPT_VARIANCE, 0.5))
    inverse = np.linalg.inv(own.gram + penalty)
    freedom = own.count - float(np.sum(inverse * own.gram)) + _PRIOR_ROWS
    return (own.residual(inverse @ own.moment) + _PRIOR_ROWS * assumed) / freedom, freedom


def _updated(
    mean: Floats, covariance: Floats, own: OwnRows, noise_variance: float
) -> tuple[Floats, Floats, float]:
    """One prior's posterior mean and covariance, and its log evidence up to a constant."""
    pull = (own.moment - own.gram @ mean) / noise_variance
    growth = np.eye(len(mean)) + covariance @ own.gram / noise_variance
    narrowed = np.linalg.solve(growth, covariance)
    misfit = own.residual(mean) / noise_variance - pull @ narrowed @ pull
    log_evidence = -0.5 * (np.linalg.slogdet(growth)[1] + misfit)
    return mean + narrowed @ pull, (narrowed + narrowed.T) / 2, float(log_evidence)

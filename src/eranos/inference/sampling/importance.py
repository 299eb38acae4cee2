"""A posterior by Gauss-Newton and importance sampling. The same inputs give the same result."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtri

from eranos.arrays import Floats, frozen
from eranos.bayes.gaussian import Gaussian
from eranos.inference.sampling.likelihood import Likelihood
from eranos.inference.sampling.priors import Points, Prior

_FREEDOM = 8
_FIRST_POINTS, _POINTS, _MOST_PASSES = 256, 1024, 8
_GOOD_FRACTION = 0.3
_MOST_STEPS, _DIFFERENCE = 40, 1e-6
# Step lengths that are all tried in one batch.
_LENGTHS = 0.5 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Weighted points, and the Student t that proposed them. `surprise` is the KL to the prior."""

    prior: Prior
    likelihood: Likelihood
    proposal: Gaussian
    points: Points
    weights: Floats
    surprise: float

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    def moments(self, values: Floats) -> Gaussian:
        """The mean and covariance of `values`, which has a column for each point."""
        mean = values @ self.weights
        centered = values - mean[:, None]
        covariance = (centered * self.weights) @ centered.T
        return Gaussian(mean, covariance + 1e-12 * np.eye(len(mean)))

    def coefficients(self, size: int) -> Gaussian:
        return self.moments(self.points.parameters[:size])

    def sample(self, draws: int, rng: np.random.Generator) -> Floats:
        """Parameters, one draw to a row, each the end of its own Metropolis chain.

        Resampling the weighted points would repeat values, and would show a party public points.
        """
        size, root = len(self.proposal.mean), np.linalg.cholesky(self.proposal.covariance)
        kept, best = np.zeros((len(self.points.parameters), draws)), np.full(draws, -np.inf)
        for _ in range(min(int(12 * len(self.weights) / self.effective_size), 200)):
            steps = rng.standard_normal((size, draws)) / np.sqrt(
                rng.chisquare(_FREEDOM, draws) / _FREEDOM
            )
            points = self.prior.at(self.proposal.mean[:, None] + root @ steps)
            ratio = _log_joint(points, self.likelihood)[0] - _log_student(steps)
            accepted = ratio + rng.standard_exponential(draws) > best
            kept[:, accepted], best[accepted] = points.parameters[:, accepted], ratio[accepted]
        return kept.T


def weighed(prior: Prior, likelihood: Likelihood) -> Posterior:
    """Find the mode, then fit the proposal to its own weighted points until enough count."""
    posterior = _pass(prior, likelihood, _near_mode(prior, likelihood), _FIRST_POINTS)
    for _ in range(_MOST_PASSES):
        fitted, old = posterior.moments(posterior.points.coordinates), posterior.proposal
        trust = posterior.effective_size / (posterior.effective_size + 2 * len(old.mean))
        proposal = Gaussian(fitted.mean, trust * fitted.covariance + (1 - trust) * old.covariance)
        posterior = _pass(prior, likelihood, proposal, _POINTS)
        if posterior.effective_size > _GOOD_FRACTION * _POINTS:
            break
    return posterior


def _pass(prior: Prior, likelihood: Likelihood, proposal: Gaussian, count: int) -> Posterior:
    steps, root = _student(len(proposal.mean))[:, :count], np.linalg.cholesky(proposal.covariance)
    points = prior.at(proposal.mean[:, None] + root @ steps)
    log_joint, log_likelihood = _log_joint(points, likelihood)
    log_weights = log_joint - _log_student(steps) + np.log(root.diagonal()).sum()
    weights = np.exp(log_weights - log_weights.max())
    log_evidence = log_weights.max() + np.log(weights.mean())
    weights /= weights.sum()
    counted = weights > 0
    surprise = float(weights[counted] @ log_likelihood[counted] - log_evidence)
    return Posterior(prior, likelihood, proposal, points, weights, max(surprise, 0.0))


def _log_joint(points: Points, likelihood: Likelihood) -> tuple[Floats, Floats]:
    """With the log-likelihood. A point so far out that the arithmetic fails has no weight."""
    with np.errstate(all="ignore"):
        log_likelihood = likelihood(points).log_likelihood
        joint = points.log_prior + log_likelihood
    return np.where(np.isfinite(joint), joint, -np.inf), log_likelihood


def _near_mode(prior: Prior, likelihood: Likelihood) -> Gaussian:
    """Gauss-Newton with a line search. Differences take one batch, so no gradient is needed."""
    center, precision = prior.rough.mean, np.linalg.inv(prior.rough.covariance)
    nudges = _DIFFERENCE * np.eye(len(center) + 1)[1:]
    for _ in range(_MOST_STEPS):
        points = prior.at(center[:, None] + nudges)
        misfit = likelihood(points)
        joint = points.log_prior + misfit.log_likelihood
        slopes = (misfit.residuals[:, 1:] - misfit.residuals[:, :1]) / _DIFFERENCE
        gradient, curvature = (joint[1:] - joint[0]) / _DIFFERENCE, precision + slopes.T @ slopes
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 0.05:
            break
        tried = center[:, None] + np.outer(step, _LENGTHS)
        reached = _log_joint(prior.at(tried), likelihood)[0]
        if reached.max() <= joint[0]:
            break
        center = tried[:, reached.argmax()]
    covariance = np.linalg.inv(curvature)
    return Gaussian(center, (covariance + covariance.T) / 2)


@cache
def _student(size: int) -> Floats:
    """Fixed, evenly spread points of a standard Student t, which are far steadier than draws."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(size + 1, seed=0).random(_POINTS).T.clip(1e-9, 1 - 1e-9)
    return frozen(
        ndtri(uniform[1:]) / np.sqrt(2 * gammaincinv(_FREEDOM / 2, uniform[0]) / _FREEDOM)
    )


def _log_student(steps: Floats) -> Floats:
    size, half = len(steps), (_FREEDOM + len(steps)) / 2
    constant = gammaln(half) - gammaln(_FREEDOM / 2) - size * np.log(_FREEDOM * np.pi) / 2
    return np.asarray(constant - half * np.log1p((steps**2).sum(axis=0) / _FREEDOM))

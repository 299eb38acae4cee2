"""What a reward is worth, judged from its draws alone."""

import numpy as np
from scipy.special import digamma, polygamma

from eranos.arrays import Floats
from eranos.audit.findings import Finding
from eranos.inference.sampling.priors import study_prior
from eranos.messages.reward import Reward
from eranos.messages.statement import Statement
from eranos.study.encoding import Encoding

NAME = "draws carry their value"
# An honest reward is this many standard errors out less than once in a hundred thousand.
_ERRORS = 5.0
# A sampled posterior is not quite Gaussian. This is in nats, and then a part of its worth.
_SHAPE = (0.2, 0.03)


def draws_finding(reward: Reward, statement: Statement) -> Finding:
    if obstacle := _obstacle(reward, statement):
        return Finding(NAME, "taken-on-trust", f"The draws cannot show their worth: {obstacle}.")
    encoding, stated = Encoding.of(reward.study), statement.reward_value
    prior, draws = encoding.prior, reward.draws
    if reward.noise_variances:
        prior = study_prior(encoding).rough
        draws = np.column_stack([draws, np.log(reward.noise_variances)])
    standard = np.linalg.solve(np.linalg.cholesky(prior.covariance), (draws - prior.mean).T)
    worth, error = estimated_worth(standard, with_mean=reward.study.rewards.by_surprise)
    tolerance = _ERRORS * error
    if reward.study.model.inference != "gaussian":
        tolerance += _SHAPE[0] + _SHAPE[1] * abs(stated)
    margin = tolerance - abs(worth - stated)
    detail = (
        f"The draws of {statement.name} are worth {worth:.2f} nats, against {stated:.2f} stated. "
        f"The tolerance is {tolerance:.2f}, for the chance in {len(draws):,} draws."
    )
    return Finding(NAME, "held" if margin >= 0 else "failed", detail, margin, (statement.name,))


def estimated_worth(standard: Floats, *, with_mean: bool) -> tuple[float, float]:
    """An unbiased estimate of a Gaussian's surprise or information gain, and its standard error.

    `standard` has a column for each draw, in units where the prior is standard normal.
    """
    size, count = standard.shape
    mean, covariance = standard.mean(axis=1), np.atleast_2d(np.cov(standard))
    # A Wishart determinant is a product of chi-squares with these halved degrees of freedom.
    halves = (count - 1 - np.arange(size)) / 2
    spectrum = np.linalg.eigvalsh(covariance).clip(1e-300)
    log_volume = np.sum(np.log(spectrum) - digamma(halves) - np.log(2 / (count - 1)))
    variance = float(np.sum(polygamma(1, halves)))
    if not with_mean:
        return float(-log_volume / 2), variance**0.5 / 2
    squares = np.mean(np.sum(standard**2, axis=0))
    variance += (
        4 * mean @ covariance @ mean + 2 * np.sum(spectrum**2) - 4 * spectrum.sum()
    ) / count
    # Near the prior those terms cancel, and what is left is chi-square with a long tail.
    variance = max(variance, 0) + 8 * (size * (size + 3) + 4) / count**2
    return float(squares - size - log_volume) / 2, float(variance**0.5 / 2)


def _obstacle(reward: Reward, statement: Statement) -> str | None:
    study = reward.study
    if study.kind == "network":
        return "a network is valued in directions that only the mediator computes"
    if statement.own_prior:
        return "the mediator used a prior of its own"
    if study.rewards.given:
        return f"it is measured beyond the release of {study.rewards.given}"
    if len(reward.draws) < (enough := 2 * study.size + 10):
        return f"that takes at least {enough:,} draws"
    return None

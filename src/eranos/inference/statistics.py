"""Evidence from a release of linear-regression statistics."""

import numpy as np

from eranos.bayes.gaussian import Evidence, combined, through_offset
from eranos.inference.denoise import denoise
from eranos.messages.release import Statistics
from eranos.privacy.noise import count_weight
from eranos.study.encoding import Encoding


def is_silent(statistics: Statistics, encoding: Encoding) -> bool:
    """Whether the noised count is within two standard deviations of no rows at all."""
    count_noise = statistics.noise_scale / count_weight(encoding.squared_radius)
    return statistics.noisy_count <= 2 * count_noise


def evidence_from(statistics: Statistics, encoding: Encoding) -> Evidence:
    """What the statistics say about the shared coefficients, with their noise integrated out.

    With A the estimate of X'X, the noised X'y is about normal with mean A theta. Its covariance
    has three parts: the rows' own noise, the privacy noise, and the error of A times theta.
    """
    if is_silent(statistics, encoding):
        return combined([], encoding.size)
    noise_variance, scale = encoding.study.model.noise_variance, statistics.noise_scale
    gram, moment = statistics.gram[:-1, :-1], statistics.gram[:-1, -1]
    if scale == 0:
        own = Evidence(gram / noise_variance, moment / noise_variance)
    else:
        estimate = denoise(gram, statistics.noisy_count, scale)
        basis, spectrum = estimate.basis, estimate.spectrum
        theta_squared = np.trace(encoding.prior.covariance + encoding.offset)
        blur = 0.5 * (scale**2 + estimate.variance * theta_squared * (1 + 1 / encoding.size))
        gain = spectrum / (noise_variance * spectrum + blur)
        own = Evidence((basis * gain * spectrum) @ basis.T, basis @ (gain * (basis.T @ moment)))
    return through_offset(own, encoding.offset)

"""A release read as a noisy linear regression, which is what both kinds with features become."""

from dataclasses import dataclass

import numpy as np

from eranos.arrays import Floats
from eranos.bayes.gaussian import Evidence
from eranos.inference.denoise import Denoised

# Found by calibration on real feature tables, whose X'X is less regular than the denoiser assumes.
VARIANCE_INFLATION = 2.0


@dataclass(frozen=True)
class Squares:
    """The noised sum of the target's squares, which tells of the noise variance.

    A row's residual variance is `weight` times the noise variance, plus `extra` from clipping.
    """

    total: float
    noise: float
    weight: float
    extra: float


@dataclass(frozen=True, eq=False)
class Regression:
    """With A for X'X, `moment` is A (theta - origin) plus two errors.

    The rows' own has covariance `variance` times A, and privacy adds `noise` to each entry's
    variance. `reach` is the squared length to expect of theta - origin, which scales A's error.
    """

    gram: Denoised
    moment: Floats
    origin: Floats
    variance: float
    noise: float
    reach: float
    squares: Squares | None = None

    @property
    def blur(self) -> float:
        """The variance that privacy noise adds to each entry of the moment, through A as well."""
        error = VARIANCE_INFLATION * self.gram.variance
        return self.noise + 0.5 * error * self.reach * (1 + 1 / len(self.moment))

    def parts(self) -> tuple[Floats, Floats]:
        """The precision and shift of `evidence`."""
        basis, spectrum = self.gram.basis, self.gram.spectrum
        spread = self.variance * spectrum + self.blur
        gain = np.divide(spectrum, spread, out=np.zeros_like(spread), where=spread > 0)
        precision = (basis * gain * spectrum) @ basis.T
        return precision, basis @ (gain * (basis.T @ self.moment)) + precision @ self.origin

    def evidence(self) -> Evidence:
        """What the release says about the party's own coefficients, its noise integrated out."""
        return Evidence(*self.parts())

    def fitted(self, prior_precision: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of those coefficients, under a prior with mean zero."""
        precision, shift = self.parts()
        covariance = np.asarray(np.linalg.inv(prior_precision + precision), dtype=np.float64)
        return covariance @ shift, covariance


def intercept_only(value: float, size: int) -> Floats:
    return np.array([value] + [0.0] * (size - 1))

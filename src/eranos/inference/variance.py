"""Estimate the variance of a party's rows around its regression line."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from eranos.inference.regression import Regression
from eranos.study.encoding import Encoding

# Standard normal points for the logarithm of the noise variance.
_GRID = np.linspace(-6, 4, 201)
# A floor on the estimate's relative error, which keeps it smooth between those points.
_RESOLUTION = 0.05


def with_own_variance(regression: Regression, encoding: Encoding) -> Regression:
    """Use its posterior mean, from what the party's own fit leaves of the sum of squares."""
    squares = regression.squares
    assert squares is not None
    model, gram, count = encoding.study.model, regression.gram, regression.gram.count
    mean, covariance = regression.fitted(encoding.own_precision)
    step, matrix = mean - regression.origin, gram.matrix
    left = regression.moment - matrix @ step
    spread = regression.variance * gram.spectrum + regression.blur
    # The part of what is left that is privacy noise is in the moment but not in the squares.
    blurred = regression.blur / np.maximum(spread, 1e-300)
    residual = squares.total - step @ (regression.moment + left) + np.sum(matrix * covariance)
    residual += 2 * (step @ gram.basis) @ (blurred * (left @ gram.basis))
    noise_variances = model.noise_variance * np.exp(model.noise_spread * _GRID)
    variances = squares.weight * noise_variances + squares.extra
    length = step @ step + covariance.trace()
    error = squares.noise + 4 * regression.noise * length
    error += gram.variance * (length**2 + noise_variances**2)
    error += variances**2 * (2 * count + (_RESOLUTION * count) ** 2)
    misfit = _GRID**2 + (residual - count * variances) ** 2 / error + np.log(error)
    return replace(regression, variance=float(softmax(-misfit / 2) @ variances))

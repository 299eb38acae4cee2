"""Estimate X'X from its noised copy.

Noise spreads a matrix's eigenvalues apart and can make some negative. Trusting them would credit a
party with precision in directions where it has none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from eranos.arrays import Floats

# A grid of priors for X'X / n: the size of its eigenvalues, and their relative spread.
SIZE, SPREAD = (axis.ravel() for axis in np.meshgrid(np.geomspace(0.03, 4, 12), [0.3, 0.6, 1.1]))


@dataclass(frozen=True, eq=False)
class Denoised:
    """The estimate is basis diag(spectrum) basis'. `variance` is what stays unknown of an entry."""

    basis: Floats
    spectrum: Floats
    variance: float
    count: float

    @cached_property
    def matrix(self) -> Floats:
        return (self.basis * self.spectrum) @ self.basis.T


def denoise(noisy: Floats, count: float, scale: float) -> Denoised:
    """Shrink the eigenvalues of `noisy`, a sum over `count` rows with noise of `scale`."""
    observed, basis = np.linalg.eigh(noisy)
    if not scale:
        # What rounding leaves of an empty direction is dropped, since dividing by it would blow up.
        return Denoised(basis, observed * (observed > 1e-12 * observed[-1]), 0.0, count)
    entries = len(noisy) * (len(noisy) + 1) / 2
    center = count * SIZE[:, None]
    marginal = (count * SIZE * SPREAD) ** 2 + scale**2
    trust = (count * SIZE * SPREAD) ** 2 / marginal
    misfit = ((observed - center) ** 2).sum(axis=1) / marginal
    weights = softmax(-0.5 * (misfit + entries * np.log(marginal)))
    shrunk = center + trust[:, None] * (observed - center)
    spectrum = weights @ shrunk
    variance = weights @ (trust * scale**2 + ((shrunk - spectrum) ** 2).sum(axis=1) / entries)
    # Shrinking toward the mean would lift a truly empty direction, such as a constant column's.
    # Undoing the eigenvalues' repulsion does not, so the smaller estimate is kept.
    gaps = observed[:, None] - observed
    unrepelled = np.sort(observed - scale**2 * (gaps / (gaps**2 + scale**2)).sum(axis=1))
    spectrum = np.maximum(np.minimum(spectrum, unrepelled), 0)
    return Denoised(basis, spectrum, float(variance), count)

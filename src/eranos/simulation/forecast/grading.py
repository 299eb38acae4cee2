"""The reward posteriors for many totals of evidence at once."""

import numpy as np

from eranos.arrays import Floats, applied
from eranos.bayes.gaussian import Gaussian

_HALVINGS, _LEAST_LOG = 24, -28.0


class Paths:
    """Evidence from nothing to each whole, in the axes where it and the prior are both diagonal.

    `wander` is a standard normal vector for a control that removes information, and 0 for
    tempering. Shifts are taken around the prior's mean.
    """

    def __init__(self, precisions: Floats, shifts: Floats, prior: Gaussian, wander: Floats) -> None:
        root = np.linalg.cholesky(prior.covariance)
        spectrum, basis = np.linalg.eigh(root.T @ precisions @ root)
        self._spectrum, self._axes = spectrum.clip(0), root @ basis
        self._shift = applied(self._axes.mT, shifts)
        self._wander = np.sqrt(self._spectrum) * (wander @ basis)

    def kappas(self, targets: Floats, *, with_mean: bool) -> Floats:
        low, high = np.full(len(targets), _LEAST_LOG), np.zeros(len(targets))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            short = self._worth(np.exp(middle), with_mean) < targets
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        whole = targets >= self._worth(np.ones(len(targets)), with_mean) * (1 - 1e-9)
        return np.where(targets > 0, np.where(whole, 1, np.exp(high)), 0)

    def beliefs(self, kappas: Floats) -> tuple[Floats, Floats]:
        """The means, and a square root of each covariance."""
        variances, means = self._moments(kappas)
        return applied(self._axes, means), self._axes * np.sqrt(variances)[:, None]

    def _moments(self, kappas: Floats) -> tuple[Floats, Floats]:
        kappa = kappas[:, None]
        variances = 1 / (1 + kappa * self._spectrum)
        shifts = kappa * self._shift + np.sqrt(kappa * (1 - kappa)) * self._wander
        return variances, variances * shifts

    def _worth(self, kappas: Floats, with_mean: bool) -> Floats:
        variances, means = self._moments(kappas)
        nats = with_mean * (means**2 + variances - 1) - np.log(variances)
        return np.asarray(nats.sum(axis=1) / 2)

"""Weaken all the evidence, by tempering or thinning, until it is worth a target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from eranos.arrays import Floats
from eranos.bayes.gaussian import Evidence, Gaussian, whitened

# Steps of about 1%, from far below any fraction that is worth something.
_FRACTIONS = np.concatenate([[0.0], np.geomspace(1e-12, 1, 2800)])


@dataclass(frozen=True, eq=False)
class Path:
    """Evidence that grows from nothing at kappa = 0 to all of it at 1.

    Its precision is kappa times the whole, and its shift is `shift(kappa)`. `stops` are fractions
    close enough together that its worth crosses a target once between two of them.
    """

    precision: Floats
    shift: Callable[[Floats], Floats]
    stops: Floats

    def at(self, kappa: float) -> Evidence:
        return Evidence(kappa * self.precision, self.shift(np.array([kappa]))[0])


def tempered(whole: Evidence) -> Path:
    """The likelihood to the power kappa."""
    return Path(whole.precision, lambda kappa: np.outer(kappa, whole.shift), np.array([0.0, 1.0]))


def thinned(whole: Evidence, rng: np.random.Generator) -> Path:
    """Evidence distributed as a fraction kappa of the rows would give it.

    A Brownian bridge in kappa is added to the tempered shift. All parties stand on that one path,
    so those who pool their rewards learn no more than the best of them knows.
    """
    steps = np.sqrt(np.diff(_FRACTIONS, prepend=0))[:, None]
    walk = np.cumsum(steps * rng.standard_normal((len(steps), len(whole.shift))), axis=0)
    spectrum, basis = np.linalg.eigh(whole.precision)
    root = (basis * np.sqrt(np.maximum(spectrum, 0))) @ basis.T
    shifts = np.outer(_FRACTIONS, whole.shift) + (walk - np.outer(_FRACTIONS, walk[-1])) @ root

    def shift(kappa: Floats) -> Floats:
        return np.column_stack([np.interp(kappa, _FRACTIONS, column) for column in shifts.T])

    return Path(whole.precision, shift, _FRACTIONS)


def worth_along(path: Path, prior: Gaussian, *, with_mean: bool) -> Callable[[Floats], Floats]:
    """Surprise (`with_mean`) or information gain, as a function of kappa."""
    whole, _ = whitened(path.at(1.0), prior)
    spectrum, basis = np.linalg.eigh(whole)
    rotation = np.linalg.cholesky(prior.covariance) @ basis

    def worth(kappa: Floats) -> Floats:
        gained = np.outer(kappa, np.maximum(spectrum, 0))
        nats = np.log1p(gained)
        if with_mean:
            shift = (path.shift(kappa) - np.outer(kappa, path.precision @ prior.mean)) @ rotation
            nats += (shift / (1 + gained)) ** 2 - gained / (1 + gained)
        return np.asarray(0.5 * nats.sum(axis=1))

    return worth


def solve_kappa(
    worth: Callable[[Floats], Floats],
    stops: Floats,
    target: float,
    tolerance: float = 1e-9,
    known: Floats | None = None,
) -> float:
    """The first kappa at which the path is worth `target`, or 1 for the whole's worth or more.

    A thinned path's worth wanders. Stopping at the first crossing looks only at what the party is
    then given, so its posterior stays calibrated, and a larger target is never met earlier.
    `known` is the worth at the stops, for a caller with many targets.
    """
    if target <= 0:
        return 0.0
    known = worth(stops) if known is None else known
    if target >= known[-1] * (1 - 1e-9):
        return 1.0
    above = int(np.argmax(known >= target))

    def gap(kappa: float) -> float:
        missed = float(worth(np.array([kappa]))[0]) - target
        return 0.0 if abs(missed) < tolerance * min(target, 1) else missed

    return float(brentq(gap, stops[above - 1], stops[above], xtol=1e-18, rtol=1e-13, maxiter=500))

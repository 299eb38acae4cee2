"""The likelihood of a party's raw yes/no, class or count rows. This is not private."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax

from eranos.arrays import Floats
from eranos.study.encoding import Encoding
from eranos.study.rows import Rows

_MOST_STEPS, _CONVERGED = 100, 1e-8

# The log-likelihood at some coefficients, its gradient, and minus its Hessian.
Curve = Callable[[Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Outcomes:
    curve: Curve
    count: int

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding) -> "Outcomes":
        curves = {"binary": _binary, "class": _classes, "count": _events}
        return cls(curves[encoding.study.target.type](rows, encoding), len(rows))

    def fitted(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats, float]:
        """Laplace's posterior mean and covariance under this prior, and its log evidence."""
        precision = np.linalg.inv(covariance)

        def joint(theta: Floats) -> tuple[float, Floats, Floats]:
            height, slope, bend = self.curve(theta)
            pull = precision @ (theta - mean)
            return height - float((theta - mean) @ pull) / 2, slope - pull, bend + precision

        theta, here = mean, joint(mean)
        for _ in range(_MOST_STEPS):
            step = np.linalg.solve(here[2], here[1])
            if step @ here[1] < _CONVERGED * max(1, -here[0] * 1e-4):
                break
            # A full Newton step can overshoot where the rows are separable.
            while (there := joint(theta + step))[0] < here[0]:
                step = step / 2
            theta, here = theta + step, there
        spread = np.asarray(np.linalg.inv(here[2]), dtype=np.float64)
        log_evidence = here[0] - np.linalg.slogdet(covariance @ here[2])[1] / 2
        return theta, (spread + spread.T) / 2, float(log_evidence)


def _binary(rows: Rows, _: Encoding) -> Curve:
    def curve(theta: Floats) -> tuple[float, Floats, Floats]:
        logits = theta @ rows.x
        chances = expit(logits)
        height = float(log_expit((2 * rows.y - 1) * logits).sum())
        return height, rows.x @ (rows.y - chances), (rows.x * (chances * (1 - chances))) @ rows.x.T

    return curve


def _classes(rows: Rows, encoding: Encoding) -> Curve:
    design = encoding.logits
    counts = np.bincount(rows.y.astype(np.int64), minlength=len(design))

    def curve(theta: Floats) -> tuple[float, Floats, Floats]:
        logs = log_softmax(design @ theta)
        shares = np.exp(logs)
        bend = len(rows) * design.T @ (np.diag(shares) - np.outer(shares, shares)) @ design
        return float(counts @ logs), (counts - len(rows) * shares) @ design, bend

    return curve


def _events(rows: Rows, encoding: Encoding) -> Curve:
    events, usual = rows.y.sum(), rows.x[0].sum() * (encoding.study.target.rate or 1)

    def curve(theta: Floats) -> tuple[float, Floats, Floats]:
        expected = usual * np.exp(theta.clip(max=200))
        return float(events * theta[0] - expected[0]), events - expected, expected[:, None]

    return curve

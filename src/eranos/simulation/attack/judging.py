"""From an attacker's scores to confidence bounds, set against the claimed trade-off curve."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri

from eranos.arrays import Floats

# How often a sound mechanism may fail a whole audit.
FALSE_ALARM = 1e-6
# The attacker's rates of false alarms. The middle ones tell most about Gaussian noise.
_RATES = np.array([0.001, 0.01, 0.1, 0.25, 0.45, 0.7, 0.9, 0.99])

Claim = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Attack:
    """At each threshold, the fractions named of the runs without the unit and with it.

    `wrong_high` and `found_low` are Clopper-Pearson bounds, which hold together.
    """

    name: str
    runs: int
    risk: float
    wrong: Floats
    found: Floats
    wrong_high: Floats
    found_low: Floats

    @classmethod
    def of(cls, name: str, pilot: Floats, scores: Floats, attacks: int) -> "Attack":
        """The thresholds come from the `pilot`, and so are fixed before the `scores`."""
        thresholds = np.append(np.quantile(pilot[0], 1 - _RATES), np.median(pilot, axis=1).mean())
        wrong, found = (scores[:, :, None] > np.sort(thresholds)[::-1]).sum(axis=1)
        runs, risk = scores.shape[1], FALSE_ALARM / (2 * len(thresholds) * attacks)

        def low(counts: Floats) -> Floats:
            return np.where(counts > 0, betaincinv(counts.clip(1), runs - counts + 1, risk), 0)

        return cls(name, runs, risk, wrong / runs, found / runs, 1 - low(runs - wrong), low(found))

    def room(self, claim: Claim) -> Floats:
        """Under the claimed curve, at each threshold. Below 0, the claim is refuted."""
        return claim(self.wrong_high) - self.found_low

    def can_refute(self, claim: Claim) -> bool:
        surest = self.risk ** (1 / self.runs)
        return bool(claim(np.array([1 - surest]))[0] < surest)

    @property
    def blur(self) -> float:
        """How much separation the two bounds give away, at a threshold in the middle."""
        return float(-2 * ndtri(self.risk) * np.sqrt(np.pi / 2 / self.runs))

    @property
    def separation(self) -> float:
        """Gaussian noise that allows this attack has at most one over this as its multiplier."""
        return float(
            np.max(
                ndtri(self.found_low.clip(1e-300)) - ndtri(self.wrong_high.clip(max=1 - 1e-16))
            ).clip(0)
        )

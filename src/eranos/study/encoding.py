"""The design matrix, prior and row bound that a study fixes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eranos.arrays import Floats
from eranos.bayes.gaussian import Gaussian
from eranos.privacy import noise
from eranos.privacy.accounting import noise_multiplier
from eranos.study.codes import LevelCode, NumberCode
from eranos.study.terms import Study

# A row's features are shrunk to this fraction of their typical length, the square root of d.
FEATURE_RADIUS = 0.8
# The target is clipped at this many declared scales.
TARGET_BOUND = 2.0


@dataclass(frozen=True)
class Term:
    """Where a feature sits among the coefficients. `flag` is its missing-cell indicator."""

    code: NumberCode | LevelCode
    span: slice
    flag: int | None

    @property
    def width(self) -> int:
        return int(self.span.stop - self.span.start) + (self.flag is not None)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Coefficient 0 is the intercept, and the features follow in the study's order."""

    study: Study
    target: NumberCode
    terms: Sequence[Term]
    size: int

    @classmethod
    def of(cls, study: Study) -> "Encoding":
        terms, size = [], 1
        for name, feature in study.features.items():
            code = LevelCode.of(name, feature) if feature.levels else NumberCode.of(name, feature)
            flagged, end = feature.impute == "indicator", size + feature.width
            terms.append(Term(code, slice(size, end - flagged), end - 1 if flagged else None))
            size = end
        return cls(study, NumberCode.of(study.target.column, study.target), terms, size)

    def variances(self, intercept: float, slopes: float) -> Floats:
        """Share `slopes` among the features, then among each one's coefficients.

        Shared among coefficients directly, a useless category with many levels would be paid for.
        """
        shares = [
            1 / len(self.terms) / term.width for term in self.terms for _ in range(term.width)
        ]
        return np.diag([intercept, *(slopes * share for share in shares)])

    @property
    def prior(self) -> Gaussian:
        model = self.study.model
        columns = (self.study.target, *self.study.features.values())
        # The middle of a range can be far from the data, which the intercept must then absorb.
        guessed = any(column.range and column.center is None for column in columns)
        intercept = model.prior_intercept_variance or (1.0 if guessed else 0.1)
        return Gaussian(np.zeros(self.size), self.variances(intercept, model.prior_slope_variance))

    @property
    def offset(self) -> Floats:
        """The covariance of a party's own coefficients around the shared ones."""
        model = self.study.model
        return self.variances(model.offset_intercept_variance, model.offset_slope_variance)

    @property
    def squared_radius(self) -> float:
        """The bound on a clipped row's squared length, features and target together."""
        return FEATURE_RADIUS**2 * self.size + TARGET_BOUND**2

    def noise_scale(self, epsilon: float) -> float:
        privacy = self.study.privacy
        sensitivity = noise.sensitivity(self.squared_radius, privacy.max_rows)
        return sensitivity * noise_multiplier(epsilon, privacy.delta)

"""Predict from a reward, in the manner of scikit-learn."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin

from eranos.arrays import Floats
from eranos.bayes.gaussian import Gaussian, sample
from eranos.errors import InputError
from eranos.inference.coefficients import Coefficients, coefficient_table, contrasts, half_width
from eranos.messages.reward import Reward, checked_reward
from eranos.party.frames import as_table, feature_order, text_columns
from eranos.party.personalize import LinearModel, OwnRows, as_given, personalized
from eranos.study.encoding import Encoding
from eranos.study.findings import cell_findings, warn
from eranos.study.rows import RowReader
from eranos.tables.source import Table

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


class Predictor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor built on a reward. It predicts as it is; `fit` tunes it to the party's rows.

    `X` is a DataFrame or a CSV file with the study's columns, or an array of its features in the
    order of `fit`, or else of the study. Predictions are in the target's own units. A fitted
    predictor holds exact figures about its rows, so it and its outputs are not private.
    """

    def __init__(self, reward: Reward) -> None:
        self.reward = reward

    def fit(self, X: Any, y: Any = None) -> Self:
        """Personalize on the party's own rows. Without `y`, the target is read from `X`."""
        encoding = Encoding.of(checked_reward(self.reward).study)
        reader = RowReader(encoding, as_table(encoding.study, X, y))
        own = OwnRows.of(reader, encoding.size)
        warn(cell_findings(reader))
        if not own.count:
            warn(["No row has a usable target, so the reward is used as it is."])
        self.reward_ = self.reward
        self.model_ = personalized(self.reward.draws, own, encoding)
        self.n_rows_ = own.count
        self.feature_names_in_ = np.array(feature_order(encoding.study, X), dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictive median for each row, which is also the mean if there is no transform."""
        target = self._encoding().target
        mean, sd, findings = self._predictive(X)
        warn(findings)
        if not return_std:
            return target.in_own_units(mean)
        outcomes = target.in_own_units(mean[:, None] + sd[:, None] * _NODES)
        weights = _WEIGHTS / _WEIGHTS.sum()
        variance = (outcomes - (outcomes @ weights)[:, None]) ** 2 @ weights
        return target.in_own_units(mean), np.sqrt(variance)

    def predict_interval(
        self, X: Any, *, level: float = 0.9, keep: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Columns `prediction`, `low` and `high`: where `level` of new targets should fall.

        The columns of `X` that are named in `keep`, such as an id, come before them.
        """
        keep = [keep] if isinstance(keep, str) else keep
        if taken := {"prediction", "low", "high"}.intersection(keep):
            raise InputError(
                f"The column {taken.pop()!r} cannot be kept under its name. Rename it."
            )
        kept = text_columns(self._table(X), keep) if keep else {}
        target, reach = self._encoding().target, half_width(level, self._model().freedom)
        mean, sd, findings = self._predictive(X)
        warn(findings)
        columns = {"prediction": mean, "low": mean - reach * sd, "high": mean + reach * sd}
        return pd.DataFrame(
            kept | {name: target.in_own_units(values) for name, values in columns.items()},
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    def coefficients(self, *, level: float = 0.9) -> Coefficients:
        """The shared model's coefficients, or after `fit` the party's own."""
        encoding, draws = self._encoding(), self._reward().draws
        if getattr(self, "n_rows_", 0):
            model, privacy = self.model_, "none"
            mean, covariance, freedom = model.mean, model.covariance, model.freedom
            source = f"from the reward of {self._reward().party} and {self.n_rows_:,} own rows"
        else:
            # The truth is one more draw from the same posterior, hence Student's t.
            covariance = np.atleast_2d(np.cov(draws.T)) * (1 + 1 / len(draws))
            mean, freedom, privacy = draws.mean(axis=0), len(draws) - 1, self._reward().privacy
            source = f"from the reward of {self._reward().party}"
        return coefficient_table(
            encoding, mean, covariance, privacy=privacy, source=source, level=level, freedom=freedom
        )

    @property
    def coef_(self) -> Floats:
        """The estimates that `coefficients` gives after the intercept, in its order."""
        return np.array([row["estimate"] for row in self.coefficients().rows[1:]])

    @property
    def intercept_(self) -> float:
        return float(self.coefficients().rows[0]["estimate"])

    def to_arviz(self) -> Any:
        """Draws of the coefficients in the columns' own units, as one chain. No rows go in."""
        try:
            import arviz
        except ImportError:
            raise InputError('ArviZ is not installed. Run: pip install "eranos[arviz]"') from None
        encoding, draws = self._encoding(), self._reward().draws
        if getattr(self, "n_rows_", 0):
            belief = Gaussian(self.model_.mean, self.model_.covariance)
            draws = sample(belief, len(draws), np.random.default_rng(0))
        names, _, weights = zip(*contrasts(encoding), strict=True)
        values = draws @ np.array(weights).T
        values[:, 0] += encoding.target.center
        groups = {"posterior": {"coefficients": values[None]}}
        labels = {"coords": {"name": list(names)}, "dims": {"coefficients": ["name"]}}
        # ArviZ 1, which needs Python 3.12, takes the groups as one argument.
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **labels)
        return arviz.from_dict(groups, **labels)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _encoding(self) -> Encoding:
        return Encoding.of(self._reward().study)

    def _reward(self) -> Reward:
        """As in scikit-learn, a parameter that is set after `fit` waits for the next `fit`."""
        return checked_reward(getattr(self, "reward_", self.reward))

    def _table(self, X: Any) -> Table:
        return as_table(self._reward().study, X, order=getattr(self, "feature_names_in_", None))

    def _model(self) -> LinearModel:
        fitted: LinearModel | None = getattr(self, "model_", None)
        return fitted or as_given(self._reward().draws, self._encoding())

    def _predictive(self, X: Any) -> tuple[Floats, Floats, list[str]]:
        encoding, model = self._encoding(), self._model()
        reader = RowReader(encoding, self._table(X), target=False)
        mean, sd = np.hstack([np.zeros((2, 0)), *(model.predictive(rows.x) for rows in reader)])
        return mean, sd, list(cell_findings(reader))

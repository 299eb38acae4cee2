"""A model's coefficients in the columns' own units: slopes, odds ratios, shares or a rate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, ndtri, softmax, stdtrit

from eranos.arrays import Floats
from eranos.bayes.gaussian import Gaussian, sample
from eranos.display import plots
from eranos.display.export import view_csv
from eranos.display.result import Result, View
from eranos.errors import InputError
from eranos.files import PathLike, write_bytes
from eranos.inference.contrasts import Contrast, contrasts
from eranos.messages.reward import Reward
from eranos.study.codes import NumberCode
from eranos.study.encoding import Encoding
from eranos.study.terms import Kind, Study
from eranos.tables.cells import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("name", "estimate", "low", "high", "reference")
_SHARE_DRAWS = 20_000
# Odds with every number at 0 can be absurd, and must still be a number that JSON can hold.
_LARGEST_LOG = 700

MEASURES: Mapping[Kind, str] = {
    "linear": "coefficients",
    "logistic": "odds ratios",
    "mean": "mean",
    "shares": "shares",
    "rate": "rate",
}
_TYPICAL = "The table describes a typical party, which need not be the same as all rows pooled."
_MEANINGS: Mapping[Kind, str] = {
    "linear": (
        "A number's coefficient is the change in {target} for one more unit of it. A level's is "
        "the difference from its reference. The intercept is the value with every number at 0 and "
        "every category at its reference."
    ),
    "logistic": (
        "A number's odds ratio is the factor on the odds of {target} for one more unit of it. A "
        "level's is against its reference. The intercept is the odds with every number at 0 and "
        "every category at its reference."
    ),
    "mean": "This is the mean of {target}, after clipping to the study's range.",
    "shares": "A share is the fraction of rows at that level.",
    "rate": "The rate is {target} for each {exposure}.",
}
_WITH_TERMS = (
    "A number in one of the model's terms is held at its center, not at 0, and its own row is its "
    "slope there. A curve is shown at a few values, against that center."
)
ONE_ROUND = (
    "One round of releases ranks rows well, but biases odds ratios and understates their "
    "intervals. Reporting them takes a refining release on every cohort (rounds = 2)."
)


@dataclass(frozen=True, repr=False, eq=False)
class Coefficients(Result):
    """Estimates with equal-tailed intervals that hold `level` of the posterior.

    `measure` says what they are: coefficients, odds ratios, a mean, shares or a rate. A level's
    coefficient or odds ratio is against its `reference`. `notes` say how to read them.
    """

    target: str
    measure: str
    level: float
    privacy: str
    source: str
    notes: Sequence[str]
    rows: Sequence[Mapping[str, Any]]

    @classmethod
    def of(
        cls,
        study: Study,
        rows: Sequence[Mapping[str, Any]],
        *,
        privacy: str,
        source: str,
        refined: bool | None,
        shared: bool = True,
        level: float = 0.9,
    ) -> "Coefficients":
        target, exposure = _title(study), study.target.exposure
        per = f"unit of {exposure}" if exposure else "row"
        notes = [_MEANINGS[study.kind].format(target=target, exposure=per)]
        notes += [_WITH_TERMS] * bool(study.model.terms)
        notes += [_TYPICAL] * (shared and not study.features)
        notes += [ONE_ROUND] * (study.kind == "logistic" and not refined)
        if privacy != "dp":
            notes.append("These figures are not private: they rest on rows without real noise.")
        return cls(target, MEASURES[study.kind], level, privacy, source, tuple(notes), tuple(rows))

    @classmethod
    def from_reward(cls, reward: Reward, level: float = 0.9) -> "Coefficients":
        draws, encoding = reward.draws, Encoding.of(reward.study)
        # The truth is one more draw from the same posterior, hence Student's t.
        covariance = np.atleast_2d(np.cov(draws.T)) * (1 + 1 / len(draws))
        rows = estimates(
            encoding, draws.mean(axis=0), covariance, level=level, freedom=len(draws) - 1
        )
        return cls.of(
            reward.study, list(rows), privacy=reward.privacy,
            source=f"from the reward of {reward.party}", refined=reward.refined, level=level,
        )  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        head = {key: value for key, value in vars(self).items() if key != "rows"}
        return {**head, "notes": list(self.notes), "coefficients": [dict(row) for row in self.rows]}

    def save(self, path: PathLike) -> None:
        """Write the table as CSV."""
        same = {"measure": self.measure, "level": self.level, "privacy": self.privacy}
        if ONE_ROUND in self.notes:
            same["caution"] = ONE_ROUND
        write_bytes(
            path, view_csv(View("", (*_COLUMNS, *same), [{**r, **same} for r in self.rows]))
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each estimate but the intercept, with its interval."""
        ratios = self.measure == MEASURES["logistic"]
        slopes = ratios or self.measure == MEASURES["linear"]
        names, estimates, low, high = ([r[key] for r in self.rows[slopes:]] for key in _COLUMNS[:4])
        title = f"{self.measure.capitalize()} with {self.level * 100:g}% intervals"
        title += " (one round: biased)" * (ONE_ROUND in self.notes)
        title += "" if self.privacy == "dp" else " (not private)"
        axis = f"{self.measure} of {self.target}"
        if slopes:
            axis = f"{'odds ratio of' if ratios else 'change in'} {self.target} for one more unit"
            axis += ", or against the reference"
        return plots.intervals(
            names, estimates, (low, high), label=axis, title=title, ax=ax, ratios=ratios
        )

    def _view(self) -> View:
        title = (
            f"{self.measure.capitalize()} for {self.target}, with {self.level * 100:g}% "
            f"intervals, {self.source}"
        )
        return View(title, _COLUMNS, self.rows, self.notes)


def half_width(level: float, freedom: float) -> float:
    """How many standard deviations an equal-tailed Student t interval reaches on each side."""
    if not 0 < level < 1:
        raise InputError(f"The level is {level!r}. Give a fraction between 0 and 1, such as 0.9.")
    return float(stdtrit(freedom, (1 + level) / 2))


def estimates(
    encoding: Encoding,
    mean: Floats,
    covariance: Floats,
    *,
    level: float = 0.9,
    freedom: float = np.inf,
) -> Iterator[dict[str, Any]]:
    """The rows of a table, for encoded coefficients with this mean and covariance."""
    reach = half_width(level, freedom)
    if encoding.study.target.type == "class":
        widened = covariance * (reach / ndtri((1 + level) / 2)) ** 2 + 1e-12 * np.eye(len(mean))
        draws = sample(Gaussian(mean, widened), _SHARE_DRAWS, np.random.default_rng(0))
        for name, shares in reported(encoding, draws).items():
            ends = np.quantile(shares, [(1 - level) / 2, (1 + level) / 2]).tolist()
            yield dict(zip(_COLUMNS, (name, float(shares.mean()), *ends, None), strict=True))
        return
    for (name, reference, weights), link in _quantities(encoding):
        half = reach * max(float(weights @ covariance @ weights), 0) ** 0.5
        figures = link(weights @ mean + np.array([0, -half, half])).tolist()
        yield dict(zip(_COLUMNS, (name, *figures, reference), strict=True))


def reported(encoding: Encoding, draws: Floats) -> dict[str, Floats]:
    """Each quantity in the table, for each draw of the encoded coefficients."""
    target = encoding.study.target
    if target.levels:
        shares = softmax(encoding.logits @ draws.T, axis=0)
        names = (f"{target.column}={label(level)}" for level in target.levels)
        return dict(zip(names, shares, strict=True))
    return {name: link(draws @ weights) for (name, _, weights), link in _quantities(encoding)}


def _quantities(encoding: Encoding) -> Iterator[tuple[Contrast, Callable[[Floats], Floats]]]:
    """Each is a rising function of one contrast, so its interval is the contrast's, mapped."""
    study, found = encoding.study, list(contrasts(encoding))
    if study.kind == "logistic":
        yield from ((contrast, _exp) for contrast in found)
    elif study.kind == "shares":
        yield found[0]._replace(name=_title(study)), expit
    elif study.kind == "rate":
        yield found[0]._replace(name="rate"), lambda log: (study.target.rate or 1) * _exp(log)
    else:
        code = encoding.number
        first = found[0] if study.features else found[0]._replace(name="mean")
        yield first, lambda value: code.center + code.scale * value
        yield from ((contrast, lambda value: code.scale * value) for contrast in found[1:])


def _exp(logarithms: Floats) -> Floats:
    return np.asarray(np.exp(logarithms.clip(-_LARGEST_LOG, _LARGEST_LOG)))


def _title(study: Study) -> str:
    target = study.target
    if target.positive:
        return f"{target.column}={'/'.join(map(label, target.positive))}"
    return NumberCode.of(target.column, target).title if target.range else target.column

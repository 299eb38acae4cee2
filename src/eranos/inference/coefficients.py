"""A model's coefficients in the columns' own units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from eranos.arrays import Floats
from eranos.display import plots
from eranos.display.export import view_csv
from eranos.display.result import Result, View
from eranos.errors import InputError
from eranos.files import PathLike, write_bytes
from eranos.study.codes import NumberCode
from eranos.study.encoding import Encoding
from eranos.tables.cells import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("name", "estimate", "low", "high", "reference")


@dataclass(frozen=True, repr=False, eq=False)
class Coefficients(Result):
    """Estimates with equal-tailed intervals that hold `level` of the posterior.

    A number's coefficient is the change in `target` for one more unit of it. A level's is the
    difference from its `reference` level.
    """

    target: str
    level: float
    privacy: str
    source: str
    rows: Sequence[Mapping[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        head = {"privacy": self.privacy, "target": self.target, "level": self.level}
        return {**head, "source": self.source, "coefficients": [dict(row) for row in self.rows]}

    def save(self, path: PathLike) -> None:
        """Write the table as CSV."""
        rows = [{**row, "level": self.level, "privacy": self.privacy} for row in self.rows]
        write_bytes(path, view_csv(View("", (*_COLUMNS, "level", "privacy"), rows)))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient but the intercept, with its interval."""
        names, estimates, low, high = ([row[key] for row in self.rows[1:]] for key in _COLUMNS[:4])
        title = f"Coefficients with {self.level * 100:g}% intervals"
        title += "" if self.privacy == "dp" else " (not private)"
        axis = f"change in {self.target} for one more unit, or against the reference level"
        return plots.intervals(names, estimates, (low, high), label=axis, title=title, ax=ax)

    def _view(self) -> View:
        notes = [
            f"A number's coefficient is the change in {self.target} for one more unit of it. A "
            "level's is the difference from its reference. The intercept is the value with every "
            "number at 0 and every category at its reference."
        ]
        if self.privacy != "dp":
            notes.append("These figures are not private: they rest on rows without real noise.")
        title = (
            f"Coefficients for {self.target}, with {self.level * 100:g}% intervals, {self.source}"
        )
        return View(title, _COLUMNS, self.rows, notes)


def half_width(level: float, freedom: float) -> float:
    """How many standard deviations an equal-tailed Student t interval reaches on each side."""
    if not 0 < level < 1:
        raise InputError(f"The level is {level!r}. Give a fraction between 0 and 1, such as 0.9.")
    return float(stdtrit(freedom, (1 + level) / 2))


def coefficient_table(
    encoding: Encoding,
    mean: Floats,
    covariance: Floats,
    *,
    privacy: str,
    source: str,
    level: float = 0.9,
    freedom: float = np.inf,
) -> Coefficients:
    reach, target, rows = half_width(level, freedom), encoding.target, []
    for index, (name, reference, contrast) in enumerate(contrasts(encoding)):
        estimate = float(contrast @ mean) + (target.center if index == 0 else 0)
        half = reach * max(float(contrast @ covariance @ contrast), 0) ** 0.5
        figures = (name, estimate, estimate - half, estimate + half, reference)
        rows.append(dict(zip(_COLUMNS, figures, strict=True)))
    return Coefficients(target.title, level, privacy, source, tuple(rows))


def contrasts(encoding: Encoding) -> Iterator[tuple[str, str | None, Floats]]:
    """Each reported coefficient's name, reference level, and weights on the encoded coefficients.

    The intercept comes first, and still needs the target's center added.
    """
    axes = encoding.target.scale * np.eye(encoding.size)
    origin = axes[0].copy()
    for term in encoding.terms:
        code = term.code
        at_zero = [-code.center / code.scale] if isinstance(code, NumberCode) else code.table[:, 0]
        origin += at_zero @ axes[term.span]
    yield "intercept", None, origin
    for term in encoding.terms:
        code, own = term.code, axes[term.span]
        if isinstance(code, NumberCode):
            yield code.title, None, own[0] / code.scale
            reference, baseline = f"{code.title}={code.center:g}", np.zeros(encoding.size)
        else:
            reference, baseline = f"{code.name}={label(code.levels[0])}", code.table[:, 0] @ own
            for index, level in enumerate(code.levels[1:], 1):
                yield (
                    f"{code.name}={label(level)}",
                    reference,
                    code.table[:, index] @ own - baseline,
                )
        if term.flag is not None:
            yield f"{code.name} is missing", reference, axes[term.flag] - baseline

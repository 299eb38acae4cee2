"""What a simulation found."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eranos.display import plots
from eranos.display.export import csv_bytes
from eranos.display.result import Result, View
from eranos.display.text import cell, counted
from eranos.files import PathLike, write_bytes
from eranos.inference.coefficients import half_width
from eranos.simulation.scores import ERRORS, SCORES
from eranos.study.codes import NumberCode
from eranos.study.terms import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT = 1
_AVERAGED = ("train_rows", "alone", "value", "share", "reward_value")
_ERRORS = ("error_alone", "error_with_reward")
_LEVEL = 0.95
# Enough repeats make any gain significant, since they reuse the same rows.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Repeat:
    """One split and one draw of the noise. NaN stands where there were too few rows to test on."""

    total: float
    shared: Mapping[str, float]
    pooled: Mapping[str, float]
    parties: Sequence[Mapping[str, Any]]
    unconverged: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """Means over the repeats of a simulated collaboration. It is not private.

    `shared` scores the model from all releases and `pooled` a fit to all raw rows, both on
    everyone's test rows. A party's `gain` is the fraction by which its reward lowers its error,
    with a 95% interval over the splits. `error` names that error.
    """

    study: Study
    _repeats: Sequence[Repeat]
    privacy: str = "simulated"

    @property
    def total(self) -> float:
        return float(np.mean([repeat.total for repeat in self._repeats]))

    @property
    def shared(self) -> dict[str, float | None]:
        return _means([repeat.shared for repeat in self._repeats])

    @property
    def pooled(self) -> dict[str, float | None]:
        return _means([repeat.pooled for repeat in self._repeats])

    @property
    def error(self) -> str:
        return ERRORS[self.study.target.type]

    @property
    def parties(self) -> list[dict[str, Any]]:
        by_party = zip(*(repeat.parties for repeat in self._repeats), strict=True)
        return [_averaged(runs) for runs in by_party]

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": "simulation",
            "format": FORMAT,
            "privacy": self.privacy,
            "study": self.study.name,
            "repeats": len(self._repeats),
            "total": self.total,
            "shared": self.shared,
            "pooled": self.pooled,
            "error": self.error,
            "parties": self.parties,
        }

    def save(self, folder: PathLike) -> None:
        """Write the means to simulation.json, and every repeat of every party to repeats.csv."""
        rows = [
            {"repeat": number, **party, "privacy": self.privacy}
            for number, repeat in enumerate(self._repeats, 1)
            for party in repeat.parties
        ]
        table = csv_bytes(list(rows[0]), (list(row.values()) for row in rows))
        write_bytes(Path(folder, "repeats.csv"), table)
        write_bytes(Path(folder, "simulation.json"), json.dumps(self.to_dict(), indent=1).encode())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each party's gain on going alone, with its interval."""
        parties = self.parties
        gain, low, high = (
            100 * np.array([party[key] for party in parties], dtype=float)
            for key in ("gain", "gain_low", "gain_high")
        )
        return plots.intervals(
            [party["name"] for party in parties],
            gain,
            (low, high),
            label=f"% less {self.error} than alone, with a 95% interval over splits",
            title="Gain from the reward (simulated, not private)",
            ax=ax,
        )

    def _view(self) -> View:
        splits = counted(len(self._repeats), "split")
        title = (
            f"Simulation of {self.study.name!r}: means over {splits}, "
            f"worth {self.total:.4g} nats together"
        )
        target, key = self.study.target, next(iter(self.shared))
        column = NumberCode.of(target.column, target).title if target.range else target.column
        notes = (
            f"Held-out {SCORES[key]} is {cell(self.shared[key], '.3f')} for the shared model, and "
            f"{cell(self.pooled[key], '.3f')} for a fit to everyone's raw rows.",
            f"An error is the mean {self.error} of {column} on the party's own test rows. The "
            "verdict comes from the gain's 95% interval over the splits.",
            *["Each epsilon is the total over both rounds."] * (self.study.model.rounds > 1),
            "A simulation reads raw rows and uses seeded noise. It is not private.",
        )
        columns = ("name", "rows", "epsilon", "value", "share", *_ERRORS, "gain", "verdict")
        formats = {"value": ".3f", "share": ".1%", "gain": "+.1%"}
        return View(title, columns, self.parties, notes, formats)


def _mean(figures: Sequence[float]) -> float | None:
    known = [figure for figure in figures if not math.isnan(figure)]
    return math.fsum(known) / len(known) if known else None


def _means(scores: Sequence[Mapping[str, float]]) -> dict[str, float | None]:
    return {key: _mean([score[key] for score in scores]) for key in scores[0]}


def _averaged(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    means = {key: _mean([run[key] for run in runs]) for key in (*_AVERAGED, *_ERRORS)}
    alone, rewarded = (np.array([run[key] for run in runs]) for key in _ERRORS)
    gain = low = high = None
    verdict = "unclear"
    if alone.mean() > 0:
        ratio = float(rewarded.mean() / alone.mean())
        gain = 1 - ratio
        if len(runs) > 1:
            # The delta method for a ratio of paired means.
            stderr = (rewarded - ratio * alone).std(ddof=1) / alone.mean() / math.sqrt(len(runs))
            reach = half_width(_LEVEL, len(runs) - 1) * float(stderr)
            low, high = gain - reach, gain + reach
            verdict = _verdict(low, high)
    fixed = {key: runs[0][key] for key in ("name", "epsilon", "rows")}
    return {**fixed, **means, "gain": gain, "gain_low": low, "gain_high": high, "verdict": verdict}


def _verdict(low: float, high: float) -> str:
    if max(-low, high) < _NEGLIGIBLE:
        return "little difference"
    return "join" if low > 0 else "do not join" if high < 0 else "unclear"

"""The outcome of a collaboration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from eranos.display import plots
from eranos.display.result import Result, View
from eranos.display.text import counted
from eranos.files import PathLike
from eranos.games import Values
from eranos.inference.coefficients import Coefficients
from eranos.messages.release import Release
from eranos.messages.reward import Reward
from eranos.messages.statement import Statement, Summary
from eranos.study.terms import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Settlement(Result):
    """The values, the shares, each party's reward and statement, and which guarantees held.

    It holds every release, and so the full model. Give a party only its own reward and statement.
    `coefficients` is the shared coefficient table, if the study publishes one.
    """

    study: Study
    releases: Sequence[Release]
    rewards: Mapping[str, Reward]
    statements: Mapping[str, Statement]
    coefficients: Coefficients | None
    _summary: Summary
    _seed: str

    @property
    def total(self) -> float:
        """What all the releases are worth together, in nats."""
        return self._summary.total

    @property
    def privacy(self) -> str:
        return self._summary.privacy

    @property
    def values(self) -> Values:
        parties = self._summary.parties
        names, nats = tuple(p.name for p in parties), np.array([p.value for p in parties])
        return Values(names, nats, np.zeros(len(names)), evaluations=2 ** len(names), exact=True)

    def to_dict(self) -> dict[str, Any]:
        """The contents of settlement.json."""
        return self._summary.model_dump(mode="json")

    def save(self, folder: PathLike) -> "Settlement":
        """Write the settlement, and return it as it was written.

        If the folder already holds a settlement of the same study and releases, its draws are
        kept with a warning, because a second set would tell a party more than it earned. So is
        its pot, unless there is a new one. A folder with any other settlement is refused.
        """
        from eranos.mediator.folder import save

        return save(self, folder)

    @classmethod
    def load(cls, folder: PathLike) -> "Settlement":
        from eranos.mediator.folder import load

        return load(folder)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each party's worth alone, its value, and the worth of its reward."""
        parties = self._summary.parties
        series = {
            "alone": [party.alone for party in parties],
            "value": [party.value for party in parties],
            "reward": [party.reward_value for party in parties],
        }
        title = f"Settlement of {self.study.name}" + " (not private)" * (self.privacy != "dp")
        return plots.bars([p.name for p in parties], series, label="nats", title=title, ax=ax)

    def _view(self) -> View:
        summary = self._summary
        parties = counted(len(summary.parties), "party", "parties")
        title = (
            f"Settlement of {summary.study!r}: {parties}, worth {summary.total:.4g} nats together "
            f"({summary.utility}; privacy: {summary.privacy})"
        )
        figures = ["alone", "value", "share", "target_value", "reward_value"]
        figures += ["payment"] * (summary.pot is not None)
        formats = {**dict.fromkeys(figures, ".3f"), "share": ".1%", "payment": ",.2f"}
        notes = list(summary.notes)
        notes += [f"Failed: {c.name}. {c.detail}" for c in summary.checks if c.status == "failed"]
        notes += [c.detail for c in summary.checks if c.status == "not-applicable"]
        rows = [party.model_dump() for party in summary.parties]
        return View(title, ("name", "epsilon", *figures), rows, notes, formats)

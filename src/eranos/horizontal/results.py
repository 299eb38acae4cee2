"""Values from a run, with their parts by round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from eranos.arrays import Floats
from eranos.display import plots
from eranos.display.result import View
from eranos.display.text import counted
from eranos.games import Values

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class RunValues(Values):
    """`by_round` has the parts that the values are the sum of, where a method has them.

    They rest on the clients' raw updates and on any validation rows, and are not private.
    """

    notes: Sequence[str] = ()
    _parts: Mapping[int, Floats] = field(default_factory=dict)
    privacy: str = "none"

    @property
    def by_round(self) -> "pd.DataFrame | None":
        """A row for each round, and a column for each client."""
        import pandas as pd

        if not self._parts:
            return None
        index = pd.Index(list(self._parts), name="round")
        return pd.DataFrame(list(self._parts.values()), index, list(self.players))

    def plot(self, ax: "Axes | None" = None, *, kind: str = "values") -> "Axes":
        """Draw a bar for each client, or with "rounds" its running total."""
        if not plots.chosen(kind, {"values": False} | ({"rounds": True} if self._parts else {})):
            return super().plot(ax)
        totals = np.cumsum(list(self._parts.values()), axis=0).T
        series = {
            n: plots.Curve(list(self._parts), y) for n, y in zip(self.players, totals, strict=True)
        }
        title = f"Running total by {self.method}"
        ax = plots.curves(series, along="round", label="value so far", title=title, ax=ax)
        ax.locator_params(axis="x", integer=True)
        return ax

    def _view(self) -> View:
        title = f"Values by {self.method}"
        title += f" over {counted(len(self._parts), 'round')}" * bool(self._parts)
        how = "exact" if self.exact else "estimated"
        title += f", {how} from {self.evaluations:,} coalitions" * bool(self.evaluations)
        notes = [*self.notes, "They rest on raw updates, and are not private."]
        return replace(super()._view(), title=title, notes=notes)


def summed(
    clients: Sequence[str], parts: Mapping[int, Values], method: str, notes: Sequence[str] = ()
) -> RunValues:
    """A client is worth 0 in a round that it was not in. The rounds' errors are independent."""
    rows = {index: spread(clients, part) for index, part in parts.items()}
    values, errors = np.reshape(list(rows.values()), (len(rows), 2, len(clients))).swapaxes(0, 1)
    return RunValues(
        tuple(clients),
        values.sum(axis=0),
        np.linalg.norm(errors, axis=0),
        sum(part.evaluations for part in parts.values()),
        all(part.exact for part in parts.values()),
        method,
        tuple(notes),
        dict(zip(rows, values, strict=True)),
    )


def spread(clients: Sequence[str], part: Values) -> Floats:
    """A row of values and a row of errors, over all the clients."""
    places, rows = {name: place for place, name in enumerate(clients)}, np.zeros((2, len(clients)))
    rows[:, [places[name] for name in part.players]] = part.values, part.stderr
    return rows


def plain(names: Sequence[str], figures: Floats) -> Values:
    return Values(tuple(names), figures, 0 * figures, 0, exact=True)

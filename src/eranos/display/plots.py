"""The two kinds of plot that results use. Both return their axes and never show them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from eranos.display.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#E69F00", "#009E73")


def bars(
    names: Sequence[object],
    series: Mapping[str, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw a group of horizontal bars for each name."""
    ax = _labeled(ax, names, label, title, row_height=0.2 + 0.13 * len(series))
    height = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        centers = np.arange(len(names)) - 0.4 + height * (index + 0.5)
        ax.barh(centers, values, height, label=name, color=_COLORS[index])
    if len(series) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def intervals(
    names: Sequence[object],
    estimates: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
    ratios: bool = False,
) -> "Axes":
    """Draw a point and its interval for each name. `ratios` go on a log axis, around 1."""
    ax = _labeled(ax, names, label, title, row_height=0.33, neutral=int(ratios))
    if ratios:
        from matplotlib.ticker import LogLocator

        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    rows = np.arange(len(names))
    ax.hlines(rows, *bounds, color=_COLORS[0], linewidth=2)
    ax.plot(estimates, rows, "o", color=_COLORS[0], markersize=5)
    return ax


def _labeled(
    ax: "Axes | None",
    names: Sequence[object],
    label: str,
    title: str,
    row_height: float,
    neutral: int = 0,
) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.5, 1.4 + row_height * len(names)), layout="constrained")
    # parse_math=False keeps a name with dollar signs from being typeset as a formula.
    ax.set_yticks(range(len(names)), [printable(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.set_xlabel(printable(label), parse_math=False)
    ax.set_title(printable(title), loc="left", parse_math=False)
    ax.axvline(neutral, color="0.4", linewidth=0.8)
    ax.grid(axis="x", color="0.9")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax

"""The kinds of plot that results use. All return their axes and never show them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from eranos.display.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#E69F00", "#009E73")
_MOST_NAMED = 40


def bars(
    names: Sequence[object],
    series: Mapping[str, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
    errors: ArrayLike | None = None,
) -> "Axes":
    """Draw a group of horizontal bars for each name. `errors` belong to the first series."""
    if len(names) > _MOST_NAMED:
        return _ranked(series, errors, label, title, ax)
    ax = _labeled(ax, names, label, title, row_height=0.2 + 0.13 * len(series))
    height = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        centers = np.arange(len(names)) - 0.4 + height * (index + 0.5)
        ax.barh(
            centers,
            values,
            height,
            label=name,
            color=_COLORS[index],
            xerr=None if index else errors,
        )
    if len(series) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _ranked(
    series: Mapping[str, ArrayLike],
    errors: ArrayLike | None,
    label: str,
    title: str,
    ax: "Axes | None",
) -> "Axes":
    """Too many to name: a dot for each, in the order of the first series."""
    first = np.asarray(next(iter(series.values())))
    order, ranks = np.argsort(-first), np.arange(1, len(first) + 1)
    ax = _labeled(ax, range(10), label, title, row_height=0.33)
    ax.set_yticks([1, len(first)], ["largest", f"smallest of {len(first):,}"])
    ax.set_ylim(1.02 * len(first), -0.02 * len(first))
    if errors is not None:
        low, high = (first - np.asarray(errors))[order], (first + np.asarray(errors))[order]
        ax.hlines(ranks, low, high, color="0.75", linewidth=0.8)
    for color, (name, values) in zip(_COLORS, series.items(), strict=False):
        ax.plot(np.asarray(values)[order], ranks, ".", markersize=3, color=color, label=name)
    if len(series) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), markerscale=3)
    return ax


def matrix(
    names: Sequence[object], values: ArrayLike, *, label: str, title: str, ax: "Axes | None"
) -> "Axes":
    """Draw a heat map that is white at 0."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.5, 6), layout="constrained")
    reach = np.abs(values).max() or 1
    ax.figure.colorbar(ax.imshow(values, "RdBu", vmin=-reach, vmax=reach), ax=ax, label=label)
    if len(names) <= _MOST_NAMED:
        labels = [printable(name) for name in names]
        ax.set_xticks(range(len(names)), labels, rotation=90, parse_math=False)
        ax.set_yticks(range(len(names)), labels, parse_math=False)
    ax.set_title(title, loc="left")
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

"""The kinds of plot that results use, and their common look. All return axes and show nothing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from eranos.arrays import Floats
from eranos.display.intervals import NOT_DETERMINED
from eranos.display.result import TableRows
from eranos.display.text import printable, quoted
from eranos.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000", "#999999")
# Lines differ in marker too, for a page that is printed in gray.
MARKERS = "os^vDPX<"
_LONGEST_LABEL = 32

_MOST_NAMED, _MOST_INTERVALS = 40, 120

T = TypeVar("T")


def plain(ax: "Axes | None", height: float = 5) -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]


def legend(ax: "Axes", handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Under the plot, so that a narrow one keeps its width."""
    from matplotlib.transforms import offset_copy

    labels, ticks = [short(name) for name in names], ax.get_xticklabels()
    slanted = max((len(tick.get_text()) for tick in ticks if tick.get_rotation()), default=0)
    drop = 34 + 3 * slanted + 13 * ax.get_xlabel().count("\n")
    options |= {
        "bbox_transform": offset_copy(ax.transAxes, ax.get_figure(), y=-drop, units="points"),  # type: ignore[arg-type]
        "ncols": int(np.clip(48 // (6 + max(map(len, labels), default=0)), 1, 4)),
        "columnspacing": 1,
        "frameon": False,
    }
    drawn = ax.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), **options)
    for text in drawn.get_texts():
        text.set_parse_math(False)


def short(name: object) -> str:
    text, half = printable(name), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def titled(ax: "Axes", label: str, title: str) -> None:
    # parse_math=False keeps a name with dollar signs from being typeset as a formula.
    ax.set_xlabel(printable(label), parse_math=False)
    ax.set_title(printable(title), loc="left", parse_math=False)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def labeled(
    ax: "Axes | None",
    names: Sequence[object],
    label: str,
    title: str,
    row_height: float,
    neutral: int | None = 0,
) -> "Axes":
    ax = plain(ax, 1.4 + row_height * len(names))
    ax.set_yticks(range(len(names)), [short(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    titled(ax, label, title)
    if neutral is not None:
        ax.axvline(neutral, color="0.4", linewidth=0.8)
    ax.grid(axis="x", color="0.9")
    return ax


class Curve(NamedTuple):
    """`bounds` are a band around `y`, and `marked` is the x that stands out."""

    x: Sequence[Any]
    y: ArrayLike
    bounds: tuple[ArrayLike, ArrayLike] | None = None
    marked: float | None = None


def chosen(kind: str, kinds: Mapping[str, T]) -> T:
    if kind not in kinds:
        raise InputError(f"There is no plot {kind!r}. Use {quoted(kinds)}.")
    return kinds[kind]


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
        first = np.asarray(next(iter(series.values())))
        bounds = (
            None if errors is None else (first - np.asarray(errors), first + np.asarray(errors))
        )
        return _ranked(series, bounds, label, title, ax)
    ax = labeled(ax, names, label, title, row_height=0.2 + 0.13 * len(series))
    height = 0.8 / len(series)
    for index, (name, values) in enumerate(series.items()):
        centers = np.arange(len(names)) - 0.4 + height * (index + 0.5)
        ax.barh(
            centers,
            values,
            height,
            label=name,
            color=COLORS[index],
            xerr=None if index else errors,
        )
    if len(series) > 1:
        legend(
            ax,
            [one for one in ax.containers if one.get_label() in series][-len(series) :],
            list(series),
        )
    return ax


def multiples(
    names: Sequence[object],
    series: Mapping[str, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw a mark for each name and series on a logarithmic axis. NaN is past its right end."""
    ax = labeled(ax, names, label, title, min(0.33, 60 / max(len(names), 1)), neutral=1)
    values, rows = np.array(list(series.values()), dtype=float), np.arange(len(names))
    known, lines = values[np.isfinite(values)], []
    edge = 1.6 * known.max(initial=2)
    for place, (x, color, marker) in enumerate(zip(values, COLORS, MARKERS, strict=False)):
        heights, style = rows + 0.2 * place - 0.1 * (len(values) - 1), {"color": color}
        lines += ax.plot(x, heights, marker, color=color, markersize=4 if place else 6)
        for height in heights[np.isnan(x)]:
            ax.text(edge, height, "open →", ha="right", va="center", size=7, fontdict=style)
    ax.set_xlim(0.9 * known.min(initial=1), edge)
    _logarithmic(ax)
    legend(ax, lines, list(series))
    return ax


def dots(
    names: Sequence[object],
    series: Mapping[str, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw a mark for each name and series, on an axis that need not reach 0."""
    values = {name: np.array(one, dtype=float) for name, one in series.items()}
    if len(names) > _MOST_NAMED:
        return _ranked(values, None, label, title, ax)
    ax = labeled(ax, names, label, title, row_height=0.25 + 0.1 * len(series), neutral=None)
    rows, lines = np.arange(len(names)), []
    for place, (x, color, marker) in enumerate(zip(values.values(), COLORS, MARKERS, strict=False)):
        lines += ax.plot(x, rows + 0.16 * place - 0.08 * (len(values) - 1), marker, color=color)
    ax.hlines(rows[1:] - 0.5, 0, 1, color="0.8", linewidth=0.6, transform=ax.get_yaxis_transform())
    legend(ax, lines, list(series))
    return ax


def matrix(
    names: Sequence[object], values: ArrayLike, *, label: str, title: str, ax: "Axes | None"
) -> "Axes":
    """Draw a heat map that is white at 0."""
    ax = plain(ax, 6)
    reach = np.abs(values).max() or 1
    scale = ax.figure.colorbar(ax.imshow(values, "RdBu", vmin=-reach, vmax=reach), ax=ax)
    scale.set_label(printable(label), parse_math=False)
    if len(names) <= _MOST_NAMED:
        labels = [short(name) for name in names]
        ax.set_xticks(range(len(names)), labels, rotation=90, parse_math=False)
        ax.set_yticks(range(len(names)), labels, parse_math=False)
    ax.set_title(printable(title), loc="left", parse_math=False)
    return ax


def intervals(
    names: Sequence[object],
    estimates: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    *,
    label: str,
    title: str,
    ax: "Axes | None",
    others: Mapping[str, ArrayLike] | None = None,
) -> "Axes":
    """Draw a point and its interval for each name."""
    if len(names) > _MOST_INTERVALS:
        return _ranked({"": estimates}, bounds, label, title, ax)
    ax = labeled(ax, names, label, title, row_height=0.33)
    rows = np.arange(len(names))
    ax.hlines(rows, *bounds, color=COLORS[0], linewidth=2)
    ax.plot(estimates, rows, "o", color=COLORS[0], markersize=5)
    if others:
        marks = zip(others.values(), COLORS[1:], MARKERS[1:], strict=False)
        lines = [ax.plot(x, rows + 0.28, m, color=color, markersize=4)[0] for x, color, m in marks]
        legend(ax, lines, list(others))
    return ax


def estimates(
    names: Sequence[object],
    middles: Floats,
    bounds: tuple[Floats, Floats],
    *,
    label: str,
    title: str,
    subtitle: str,
    ax: "Axes | None",
    ratios: bool,
) -> "Axes":
    """As `intervals`, where NaN is an open end or a withheld estimate. `ratios` lie around 1."""
    ax = labeled(ax, names, label, title, min(0.33, 60 / max(len(names), 1)), neutral=int(ratios))
    ax.set_title(ax.get_title("left"), loc="left", pad=20, parse_math=False)
    ax.annotate(
        printable(subtitle), (0, 1), (0, 6), xycoords="axes fraction", textcoords="offset points",
        size="small", color="0.3", parse_math=False,
    )  # fmt: skip
    rows, (lows, highs) = np.arange(len(names)), bounds
    ax.hlines(rows, lows, highs, color=COLORS[0], linewidth=2)
    ax.plot(middles, rows, "o", color=COLORS[0], markersize=5)
    for row in np.flatnonzero(np.isnan(lows) | np.isnan(highs)):
        _open_row(ax, int(row), lows[row], highs[row])
    if np.isnan(bounds).all():
        ax.set_xlim((0.1, 10) if ratios else (-1, 1))
    elif np.isnan(bounds).any():
        ax.margins(x=0.2)
    if ratios:
        _logarithmic(ax)
    return ax


def curves(
    series: Mapping[str, Curve],
    *,
    along: str,
    label: str,
    title: str,
    ax: "Axes | None",
    log: bool = False,
    noun: str = "parties",
) -> "Axes":
    """Draw a line for each name. Of more than eight, those are spread from highest to lowest."""
    ax, names = plain(ax), _spread(series)
    lines = []
    for name, color, marker in zip(names, COLORS, MARKERS, strict=False):
        x, y, bounds, marked = series[name]
        line: tuple[Any, str] = (x, "-")
        band = None if bounds is None else np.asarray(bounds, float)
        if labels := [short(step) for step in x if isinstance(step, str)]:
            # Categories have no order, so they stand side by side and are not joined.
            line = (np.arange(len(x)) + 0.6 * ((names.index(name) + 0.5) / len(names) - 0.5), "")
            ax.set_xticks(range(len(x)), labels, rotation=30, ha="right", parse_math=False)
        lines += ax.plot(line[0], y, marker + line[1], color=color, markersize=4, linewidth=1.5)
        if band is not None and labels:
            ax.vlines(line[0], *band, color=color, linewidth=1)
        elif band is not None:
            ax.fill_between(x, *band, color=color, alpha=0.15, linewidth=0)
        if marked is not None and marked in x:
            height = np.asarray(y)[x.index(marked)]
            ax.plot(marked, height, "o", markersize=11, markerfacecolor="none", color=color)
    if log:
        _logarithmic(ax)
    titled(ax, along, title)
    if len(names) < len(series):
        some = f"{len(names)} of {len(series):,} {noun}, from highest to lowest"
        ax.set_xlabel(f"{ax.get_xlabel()}\n{some}", parse_math=False)
    ax.set_ylabel(printable(label), parse_math=False)
    ax.grid(color="0.9")
    legend(ax, lines, names)
    return ax


def tradeoffs(
    wrong: ArrayLike,
    series: Mapping[str, ArrayLike],
    *,
    title: str,
    ax: "Axes | None",
    points: Mapping[str, tuple[Floats, Floats]] | None = None,
) -> "Axes":
    """Draw the fraction of members that each attacker finds, against its false alarms."""
    ax, percents = plain(ax), 100 * np.asarray(wrong)
    names = _spread({name: Curve([], found) for name, found in series.items()})
    lines = ax.plot([0, 100], [0, 100], ":", color="0.3")
    for name, color, marker in zip(names, COLORS, MARKERS, strict=False):
        found = 100 * np.asarray(series[name])
        lines += ax.plot(
            percents,
            found,
            color=color,
            marker="" if points else marker,
            markevery=0.2,
            markersize=4,
        )
    for (x, y), color, marker in zip((points or {}).values(), COLORS[1:], "x+", strict=False):
        lines += ax.plot(100 * x, 100 * y, marker, color=color, markersize=8, clip_on=False)
    titled(ax, "% of outsiders wrongly named", title)
    ax.set(xlim=(0, 100), ylim=(0, 100), ylabel="% of members found")
    ax.grid(color="0.9")
    legend(ax, lines, ["guessing", *names, *(points or ())])
    return ax


def shares(parties: TableRows, title: str, ax: "Axes | None") -> "Axes":
    keys = ("share", "share_p05", "share_p95")
    return _percents(parties, keys, "share of the credit, %", title, ax)


def gains(parties: TableRows, label: str, title: str, ax: "Axes | None") -> "Axes":
    keys = ("gain", "gain_low", "gain_high")
    return _percents(parties, keys, label, title, ax)


def _open_row(ax: "Axes", row: int, low: float, high: float) -> None:
    edges = ax.get_yaxis_transform()
    if np.isnan(low) and np.isnan(high):
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        words: dict[str, Any] = {"ha": "center", "va": "center", "color": "0.3", "bbox": box}
        ax.text(0.5, row, NOT_DETERMINED, transform=edges, **words)
        return
    end, edge = (low, 1) if np.isnan(high) else (high, 0)
    ax.plot(end, row, "|", color=COLORS[0], markersize=9, markeredgewidth=2)
    arrow = {"arrowstyle": "->", "color": COLORS[0], "linewidth": 2, "shrinkA": 0}
    ax.annotate("", (edge, row), (end, row), xycoords=edges, textcoords="data", arrowprops=arrow)


def _logarithmic(ax: "Axes") -> None:
    from matplotlib.ticker import LogLocator

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def _ranked(
    series: Mapping[str, ArrayLike],
    bounds: tuple[ArrayLike, ArrayLike] | None,
    label: str,
    title: str,
    ax: "Axes | None",
) -> "Axes":
    """Too many to name: a dot for each, in the order of the first series."""
    first = np.asarray(next(iter(series.values())))
    order, ranks = np.argsort(-first), np.arange(1, len(first) + 1)
    ax = labeled(ax, range(10), label, title, row_height=0.33)
    ax.set_yticks([1, len(first)], ["largest", f"smallest of {len(first):,}"])
    ax.set_ylim(1.02 * len(first), -0.02 * len(first))
    if bounds is not None:
        low, high = np.asarray(bounds)[:, order]
        ax.hlines(ranks, low, high, color="0.75", linewidth=0.8)
    for color, (name, values) in zip(COLORS, series.items(), strict=False):
        ax.plot(np.asarray(values)[order], ranks, ".", markersize=3, color=color, label=name)
    if len(series) > 1:
        legend(ax, ax.lines[-len(series) :], list(series), markerscale=3)
    return ax


def _spread(series: Mapping[str, Curve]) -> list[str]:
    heights = {name: np.nan_to_num(np.asarray(c.y, float)).mean() for name, c in series.items()}
    ranked = sorted(series, key=lambda name: -heights[name])
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), len(COLORS))).round().astype(int)
    kept = {ranked[place] for place in places}
    return [name for name in series if name in kept]


def _percents(
    parties: TableRows, keys: Sequence[str], label: str, title: str, ax: "Axes | None"
) -> "Axes":
    middle, low, high = (100 * np.array([p.get(key) for p in parties], float) for key in keys)
    names = [party["name"] for party in parties]
    return intervals(names, middle, (low, high), label=label, title=title, ax=ax)

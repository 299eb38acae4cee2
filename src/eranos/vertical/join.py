"""Read the parties' tables and the labels, and join them person by person. It is not private."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, get_args

import numpy as np
import pandas as pd

from eranos.arguments import check_choice
from eranos.arrays import Ints
from eranos.display.lookalikes import check_apart
from eranos.display.text import counted, quoted
from eranos.errors import InputError, warn
from eranos.rawdata.design import Labels, Task
from eranos.rawdata.load import Column, is_file, read_whole, unread
from eranos.rawdata.tidy import records, tidied
from eranos.records import checked_name
from eranos.tables.cells import ABSENT
from eranos.tables.frames import as_frame
from eranos.tables.header import name_key
from eranos.vertical.ids import Matching, People, loosened, people_in

FEWEST = 20
OWNER = "The labels' table"


class Joining(TypedDict, total=False):
    """How tables are joined. `cmi` describes these."""

    id: str | None
    ids: Matching | None
    join: Literal["inner", "left"]
    task: Task | None


@dataclass(frozen=True, eq=False)
class Holding:
    """One table: its people, and the columns that say something about them."""

    people: People
    columns: Mapping[str, Column]
    rows: int
    notes: Sequence[str] = ()
    index: pd.Index | None = None

    def on(self, ids: pd.Index) -> dict[str, Column]:
        rows = self.people.rows_of(ids)
        return {name: column.take(rows) for name, column in self.columns.items()}


@dataclass(frozen=True, eq=False)
class Aligned:
    """The people to value on, in the order of their ids, so that no table's own order matters."""

    ids: pd.Index
    labels: Labels
    parties: Mapping[str, Holding]
    given: Holding | None
    overlap: Sequence[Mapping[str, Any]]
    notes: Sequence[str]


def aligned(parties: Any, labels: Any, given: Any = None, **joining: Unpack[Joining]) -> Aligned:
    if unknown := [name for name in joining if name not in Joining.__annotations__]:
        raise InputError(f"There is no option {unknown[0]!r}. Check its spelling.")
    id, ids = joining.get("id"), joining.get("ids")
    held = holdings(parties, id, ids)
    own = None
    if isinstance(given, str) and given in held:
        own = held[given]
    elif isinstance(given, str) and id is None:
        raise InputError(f"given is {given!r}. Give a table, or one of {quoted(held)}.")
    elif given is not None:
        own = holding(given, "The given table", id, ids, tidy=True)
    owner = labeled(labels, list(parties.values()), id, ids, tidy=True)
    return joined(held, owner, own, **joining)


def joined(
    parties: Mapping[str, Holding],
    owner: Holding,
    given: Holding | None,
    **joining: Unpack[Joining],
) -> Aligned:
    """`owner` has the labels as its one column."""
    check_choice(join := joining.get("join", "inner"), "join", ("inner", "left"))
    everyone, labels = labels_in(owner, joining.get("task"))
    tables = {f"the table of {party!r}": one for party, one in parties.items()}
    tables |= {"the given table": given} if given else {}
    found = {}
    for title, table in tables.items():
        if not table.columns and table is not given:
            raise InputError(
                f"T{title[1:]} has no column to value beside its ids. Add one, or leave that party "
                f"out. {' '.join(table.notes)}".strip()
            )
        if joining.get("ids") is None:
            _refuse_near_misses(owner.people, table.people, OWNER, title)
        found[title] = table.people.rows_of(everyone) != ABSENT
        if not found[title].any():
            raise InputError(
                f"The labels and {title} have no id in common: the first has "
                f"{quoted(everyone, limit=3)}, the second {quoted(table.people.ids, limit=3)}. "
                "Check that both identify people in the same way."
            )
    used = np.all(list(found.values()), axis=0) | (join == "left")
    ids, labels = everyone[used], labels.take(used)
    overlap = [
        {"name": party, "rows": one.rows, "columns": len(one.columns), "matched": int(has.sum())}
        for (party, one), has in zip(parties.items(), found.values(), strict=False)
    ]
    _check_enough(labels, len(everyone), overlap)
    warnings = list(dict.fromkeys(n for one in (owner, *tables.values()) for n in one.notes))
    if unlabeled := len(owner.people.ids) - len(everyone):
        warnings.append(f"{counted(unlabeled, 'row')} without a label were left out.")
    summary = list(_summary(len(ids), len(everyone), overlap))
    most_are_lost = 2 * len(ids) < len(everyone)
    warn([*warnings, *summary] if most_are_lost else warnings)
    return Aligned(ids, labels, parties, given, overlap, [*summary, *warnings])


def holdings(
    parties: Any, id: str | None, ids: Matching | None, *, guessing: bool = True
) -> dict[str, Holding]:
    checked_matching(ids)
    if not isinstance(parties, Mapping) or not parties:
        raise InputError("Give the parties as a dict from each one's name to its table.")
    check_apart([checked_name(name, "party") for name in parties], "party")
    return {
        name: holding(table, f"The table of {name!r}", id, ids, guessing=guessing, tidy=guessing)
        for name, table in parties.items()
    }


def holding(
    table: Any,
    owner: str,
    id: str | None,
    ids: Matching | None,
    *,
    target: str | None = None,
    only: Mapping[str, Any] | None = None,
    guessing: bool = True,
    tidy: bool = False,
    decimal: str | None = None,
) -> Holding:
    """Without `id`, a frame's people are its index, and an array's are its row numbers.

    `only` names the columns to read. Others are left out if `guessing` finds them to be free text.
    `tidy` takes out stray rows and missing codes. One row then changes how others are read, so it
    is not for a table whose counts are to be private.
    """
    if is_file(table) and id is None:
        raise InputError(f"{owner} is a file. Name the column that identifies a person, with id=.")
    tidy &= is_file(table) or isinstance(table, pd.DataFrame | pd.Series)
    table = table if is_file(table) else as_frame(table, owner)
    required = [name for name in (id, target, *(only or ())) if name is not None]
    text = [id] if id else []
    read = read_whole(
        table, owner, required=required, labels=text, others=only is None, decimal=decimal
    )
    columns, index = dict(read), table.index if id is None else None
    notes = [
        f"{owner}: column {name!r} is left out, since several columns have that name."
        for name in read.repeated
    ]
    if tidy and (found := records(columns)).strays:
        columns, index = found.columns, None if index is None else index[found.kept]
        notes.append(f"{owner} has {found.strays}, left out.")
    cells: Any = index if id is None else columns.pop(id).cells
    people = people_in(cells, ids, owner)
    if not len(people.rows):
        raise InputError(f"{owner} has no row with an id. Check the table, and the id's column.")
    if nameless := len(cells) - len(people.rows):
        notes.append(f"{owner} has {counted(nameless, 'row')} without an id, left out.")
    for name, column in list(columns.items()):
        if warning := unread(name, column):
            notes.append(f"{owner}: {warning}.")
        if guessing and name not in required and _nearly_unique(column):
            del columns[name]
            notes.append(
                f"{owner}: column {name!r} is left out, since nearly every cell is different "
                "text. If it holds dates or amounts, give them as numbers."
            )
    if tidy:
        columns, said = tidied(columns)
        notes += [f"{owner}: {note[0].lower()}{note[1:]}" for note in said]
    return Holding(people, columns, len(cells), notes, index)


def labeled(
    labels: Any, tables: Sequence[Any], id: str | None, ids: Matching | None, *, tidy: bool = False
) -> Holding:
    if not (is_file(labels) or isinstance(labels, pd.Series | pd.DataFrame)):
        # A bare array has no ids, so it follows the tables if they all agree on an order.
        labels = as_frame(labels, OWNER)
        indexes = [None if is_file(one) else as_frame(one, "A table").index for one in tables]
        if id or any(
            i is None or len(i) != len(labels) or not i.equals(indexes[0]) for i in indexes
        ):
            raise InputError(
                "The labels have no ids, and the tables do not all have those rows in one order. "
                "Give the labels as a pandas Series, indexed by id."
            )
        labels = labels.set_axis(indexes[0]) if indexes else labels
    named = is_file(labels) or name_key(id or "") in (
        name_key(str(name)) for name in as_frame(labels, OWNER).columns
    )
    found = holding(labels, OWNER, id if named else None, ids, tidy=tidy)
    if len(found.columns) != 1:
        raise InputError(
            f"The labels have {counted(len(found.columns), 'usable column')}. Give one that holds "
            "classes or numbers, and the label owner's others as given=."
        )
    return found


def labels_in(owner: Holding, task: Task | None) -> tuple[pd.Index, Labels]:
    """The people who have a label, in the order of their ids."""
    ((name, column),) = owner.columns.items()
    labels = Labels.of(column, task, "The label" if name == "0" else f"The label {name!r}")
    ids = owner.people.ids[~np.isnan(labels.y[owner.people.rows])].sort_values()
    return ids, labels.take(owner.people.rows_of(ids))


def common(tables: Mapping[str, Holding], ids: Matching | None) -> tuple[pd.Index, dict[str, Ints]]:
    """With no labels: the people in every table, as the first has them, and their rows in each."""
    titles = {name: f"the table of {name or 'the label owner'!r}" for name in tables}
    (leader, first), *others = tables.items()
    for name, table in others if ids is None else ():
        _refuse_near_misses(first.people, table.people, f"T{titles[leader][1:]}", titles[name])
    rows = {name: table.people.rows_of(first.people.ids) for name, table in tables.items()}
    if not (kept := np.min(list(rows.values()), axis=0) != ABSENT).any():
        raise InputError("No id is in every table. Check that all identify people in the same way.")
    if any(len(table.people.ids) > kept.sum() for table in tables.values()):
        warn([f"Only {kept.sum():,} people are in every table, and the rest are left out."])
    index = first.people.ids if first.index is None else first.index[first.people.rows]
    return index[kept], {name: found[kept] for name, found in rows.items()}


def checked_matching(ids: object) -> None:
    check_choice(ids, "way to match ids", (*get_args(Matching), None))


def _refuse_near_misses(first: People, second: People, owner: str, other: str) -> None:
    """007 and 7 may be two people, or one whose zeros a spreadsheet dropped. The user must say."""
    lost, spare = first.ids.difference(second.ids), second.ids.difference(first.ids)
    if lost.empty or spare.empty:
        return
    spelled = dict(zip(loosened(spare), spare, strict=True))
    near = [(a, spelled[k]) for a, k in zip(lost, loosened(lost), strict=True) if k in spelled]
    if near:
        one, another = near[0]
        raise InputError(
            f"{owner} has the id {one!r} where {other} has {another!r}, and in "
            f"all {counted(len(near), 'pair')} differ only in zeros, spaces or case. If they are "
            "the same people, give --ids loose (ids='loose'); if they are not, --ids exact."
        )


def _nearly_unique(column: Column) -> bool:
    return not column.numeric and column.kinds > max(column.labels.total() / 2, FEWEST)


def _check_enough(labels: Labels, everyone: int, overlap: Sequence[Mapping[str, Any]]) -> None:
    if len(labels.y) < min(FEWEST, everyone) or len(labels.y) < 4:
        matched = ", ".join(f"{one['name']} {one['matched']:,}" for one in overlap[:8])
        raise InputError(
            f"Only {len(labels.y)} of {everyone:,} labeled people are in every table ({matched}), "
            "which is too few. Leave a party out, or keep everyone with --join left (join='left')."
        )
    if not np.ptp(labels.y):
        raise InputError(
            "Everyone who is in every table has the same label. Leave a party out, or keep "
            "everyone with --join left (join='left')."
        )


def _summary(used: int, everyone: int, overlap: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    partial = [
        f"{one['name']} has {one['matched']:,}" for one in overlap if one["matched"] < everyone
    ]
    if used < everyone:
        yield f"Only the {used:,} of {everyone:,} labeled people who are in every table are used."
    if partial:
        rest = "--join left (join='left') keeps everyone, with missing cells."
        if used == everyone:
            rest = "Their other cells count as missing."
        yield f"Of the {everyone:,} labeled people, {', '.join(partial[:8])}. {rest}"

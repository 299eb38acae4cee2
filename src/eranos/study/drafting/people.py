"""Find the column of an example that names the person, and so the privacy unit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eranos.arrays import Bools, Ints
from eranos.display.text import counted, quoted
from eranos.rawdata.load import Column
from eranos.rawdata.roles import looks_like_identifier
from eranos.records import name_problem
from eranos.study.terms import MOST_ROWS
from eranos.tables.cells import ABSENT, Numbering
from eranos.tables.header import names_a_person

# One person with very many rows must not set everyone's noise.
_PEOPLE_KEPT_WHOLE = 0.9


def is_person(name: str, cells: Column) -> bool:
    """A `patient` of yes and no is a category, and a fraction is no id."""
    if name_problem(name) or not names_a_person(name) or len(cells.labels) < 2:
        return False
    if looks_like_identifier(name, cells):
        return True
    return cells.kinds > 2 and not (cells.numeric and (cells.present % 1).any())


def privacy_keys(ids: Mapping[str, Column], counting: Bools) -> tuple[dict[str, Any], list[str]]:
    """The [privacy] terms, and what to say of them. The unit is the id that joins the most rows.

    `counting` marks the rows that have a target.
    """
    if not ids:
        return {}, []
    # By exact id, as a release counts them.
    people = {name: Numbering().read(cells.cells) for name, cells in ids.items()}
    repeats = {name: int((_rows_each(one) - 1).sum()) for name, one in people.items()}
    unit = max(repeats, key=repeats.__getitem__)
    counts, rows = _rows_each(people[unit][counting]), int(counting.sum())
    if not (repeats[unit] and len(counts)):
        # Nothing shows what max_rows should be, and a unit makes every party bring the column.
        return {}, [
            f"No value of {quoted(people)} repeats in the example, so the draft protects each row. "
            "If a person can have several rows at any party, set unit and max_rows under [privacy] "
            "before anyone releases."
        ]
    most = min(int(np.quantile(counts, _PEOPLE_KEPT_WHOLE, method="inverted_cdf")), MOST_ROWS)
    notes = [
        f"Column {unit!r} looks like a person's id, with up to {counted(counts.max(), 'row')} "
        f"each, so it is the [privacy] unit, and every party needs it. With max_rows = {most}, "
        f"{int(np.minimum(counts, most).sum()):,} of the example's {rows:,} rows count; the noise "
        "grows in proportion to max_rows. If it identifies no person, remove both."
    ]
    if nameless := rows - int(counts.sum()):
        notes.append(f"{counted(nameless, 'row')} with no {unit!r} would be left out.")
    if others := [name for name in people if name != unit and repeats[name]]:
        notes.append(f"Values of {quoted(others)} repeat too. Check which one is the person.")
    return {"unit": unit, "max_rows": most}, notes


def baselines(ids: Column, filled: Mapping[str, Bools]) -> dict[str, Bools]:
    """The columns that people have in their first row alone, with the rows that would get them."""
    people = Numbering().read(ids.cells)
    _, firsts, whose, rows = np.unique(people, True, True, True)
    first = np.isin(np.arange(len(people)), firsts)
    several = firsts[(rows > 1) & (people[firsts] != ABSENT)]
    return {
        name: cells[firsts][whose]
        for name, cells in filled.items()
        if len(several) > 1 and cells[several].mean() >= 0.5 and not cells[~first].any()
    }


def _rows_each(people: Ints) -> Ints:
    return np.unique(people[people != ABSENT], return_counts=True)[1]

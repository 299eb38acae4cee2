"""Rid a table of stray rows, missing codes and second spellings, and say what was done.

Every row has a say in how the others are read, so nothing that is private may come this way.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from eranos.arrays import Bools
from eranos.display.text import counted, listed, quoted
from eranos.rawdata.gaps import means_missing, missing_codes
from eranos.rawdata.load import Column
from eranos.rawdata.spellings import respellings
from eranos.rawdata.strays import stray_rows
from eranos.tables.cells import label

_MOST_RESPELLED = 1000


@dataclass(frozen=True, eq=False)
class Records:
    """The `columns` of the rows that were `kept`. `strays` describes the others, if any."""

    columns: dict[str, Column]
    kept: Bools
    strays: str = ""


def records(columns: Mapping[str, Column]) -> Records:
    kept, parts = np.ones(len(next(iter(columns.values()), ())), bool), []
    for kind, rows in stray_rows(columns).items():
        kept &= ~rows
        places = np.flatnonzero(rows)
        numbers = listed([f"{place + 1:,}" for place in places], limit=3)
        first = (column.take(places[:1]) for column in columns.values())
        texts = [text for cell in first for text in cell.labels if not means_missing(text)]
        start = f": {quoted([', '.join(texts[:3])])}" if texts else ""
        parts.append(f"{kind} (row{'s' * (len(places) > 1)} {numbers}{start})")
    if not parts:
        return Records(dict(columns), kept)
    return Records({name: one.only(kept) for name, one in columns.items()}, kept, listed(parts))


def without_codes(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Each column's `codes` are then those that were emptied."""
    found = dict(columns)
    for name, codes in missing_codes(columns).items():
        column = columns[name]
        found[name] = replace(column.emptied(np.isin(column.numbers, codes)), codes=codes)
    return found


def about_codes(columns: Mapping[str, Column]) -> str:
    """The codes that were emptied, and where, as a part of a sentence."""
    names = defaultdict(list)
    for name, column in columns.items():
        if column.codes:
            names[column.codes].append(name)
    return "; ".join(
        f"{listed(list(map(label, codes)))} in {quoted(some)}" for codes, some in names.items()
    )


def other_spellings(columns: Mapping[str, Column]) -> dict[str, dict[str, str]]:
    categories = {n: c for n, c in columns.items() if not c.numeric and c.kinds <= _MOST_RESPELLED}
    return {name: found for name, one in categories.items() if (found := respellings(one))}


def about_spellings(spellings: Mapping[str, Mapping[str, str]]) -> str:
    def each() -> Iterator[str]:
        for name, found in spellings.items():
            (text, level), *others = found.items()
            more = f", and {counted(len(others), 'other spelling')}," if others else ""
            yield f"{quoted([text])} as {quoted([level])}{more} in {name!r}"

    return "; ".join(each())


def tidied(columns: Mapping[str, Column]) -> tuple[dict[str, Column], list[str]]:
    """With no missing codes and one spelling for each level, and what to say of that."""
    found, notes = without_codes(columns), []
    if codes := about_codes(found):
        notes.append(f"These stand apart from the other numbers, and count as missing: {codes}.")
    if spellings := other_spellings(found):
        found |= {name: found[name].respelled(one) for name, one in spellings.items()}
        notes.append(f"Read {about_spellings(spellings)}.")
    return found, notes

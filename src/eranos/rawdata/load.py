"""Read a whole table with no study to say what its columns are. This is not private.

A column's kind is guessed from all of its cells, so one row can change how the others are read.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eranos.arrays import Bools, Floats, Ints
from eranos.display.text import counted, quoted
from eranos.errors import InputError
from eranos.tables.cells import ABSENT, NumberReader, as_written, distinct, loose, missing_keys
from eranos.tables.frames import as_frame
from eranos.tables.header import repeated_names
from eranos.tables.opening import open_table
from eranos.tables.source import Chunk, Source, TableFile, Wanted

_MISSING_SPELLINGS = 3


@dataclass(frozen=True, eq=False)
class Column:
    """One column as labels and as numbers. `words` counts the cells that are not numbers.

    `codes` are numbers that were found to mean missing. Their cells have been emptied.
    """

    cells: pa.Array
    numbers: Floats
    words: Counter[str] = field(default_factory=Counter)
    categorical: bool = False
    codes: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def _distinct(self) -> tuple[list[str], Ints]:
        return distinct(self.cells)

    @cached_property
    def labels(self) -> Counter[str]:
        (texts, indices), blanks, labels = self._distinct, missing_keys(), Counter[str]()
        for text, count in zip(texts, np.bincount(indices).tolist(), strict=True):
            if loose(text) not in blanks:
                labels[text] += count
        return labels

    @cached_property
    def present(self) -> Floats:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def numeric(self) -> bool:
        """A few spellings such as "?" among numbers are taken for missing cells."""
        if self.categorical or not len(self.present):
            return False
        return len(self.present) > 20 * self.words.total() or (
            len(self.words) <= _MISSING_SPELLINGS and len(self.labels) > 3 * len(self.words)
        )

    @cached_property
    def levels(self) -> list[str]:
        """Of several spellings of one level, the most common is kept."""
        spellings = {loose(text): text for text, _ in reversed(self.labels.most_common())}
        return sorted(spellings.values(), key=str.casefold)

    def coded(self, levels: Sequence[object]) -> Ints:
        """Each cell's place among `levels`, however it is spelled, or ABSENT."""
        places = {loose(str(level)): place for place, level in enumerate(levels)}
        texts, indices = self._distinct
        return np.array([places.get(loose(text), ABSENT) for text in texts], np.int64)[indices]

    @cached_property
    def kinds(self) -> int:
        return len(np.unique(self.present) if self.numeric else self.levels)

    def take(self, rows: Ints) -> "Column":
        """The kind stays that of the whole column. A row of ABSENT is a missing cell."""
        cells = self.cells.take(pa.array(rows, mask=rows == ABSENT))
        numbers = np.append(self.numbers, np.nan)[rows]
        return Column(cells, numbers, categorical=not self.numeric, codes=self.codes)

    def where(self, test: Callable[[str], object]) -> Bools:
        """The cells whose text passes a test."""
        texts, indices = self._distinct
        return np.array([bool(test(text)) for text in texts], bool)[indices]

    @cached_property
    def filled(self) -> Bools:
        if self.words or self.categorical:
            return self.where(self.labels.__contains__)
        return ~np.isnan(self.numbers)

    def only(self, kept: Bools) -> "Column":
        """Some rows, whose kind is guessed afresh."""
        return self._with(self.cells.filter(pa.array(kept)), self.numbers[kept])

    def emptied(self, gone: Bools) -> "Column":
        rows = pa.array(np.arange(len(self)), mask=gone)
        return self._with(self.cells.take(rows), np.where(gone, np.nan, self.numbers))

    def respelled(self, spellings: Mapping[str, str]) -> "Column":
        """As a category, with each text that is a key replaced."""
        texts, indices = self._distinct
        cells = pa.array([spellings.get(text, text) for text in texts], pa.string()).take(indices)
        return Column(cells, np.full(len(self), np.nan), categorical=True)

    def _with(self, cells: pa.Array, numbers: Floats) -> "Column":
        words = Counter[str]()
        if self.words:
            unread = np.isnan(numbers)
            words = Column(cells.filter(pa.array(unread)), numbers[unread]).labels
        return replace(self, cells=cells, numbers=numbers, words=words)


class Columns(dict[str, Column]):
    """A table's columns, but for those whose names are `repeated` in its header."""

    repeated: Sequence[str] = ()


def whole(source: Source, *, labels: Collection[str] = ()) -> dict[str, Column]:
    """Every column. Those in `labels` are never numbers, and have no say in the decimal mark."""
    chunks = [chunk.cells for chunk in source.chunks(())]
    empty = [pa.array([], pa.string())]
    cells = {n: pa.concat_arrays([one[n] for one in chunks] or empty) for n in source.columns}
    once = replace(source, chunks=lambda _: iter([Chunk(cells)]))
    reader = NumberReader(once, [name for name in cells if name not in labels])
    return {
        name: Column(as_written(one), np.full(len(one), np.nan), categorical=True)
        if name in labels or not len(one)
        else Column(as_written(one), *reader.read(name, one))
        for name, one in cells.items()
    }


def is_file(table: object) -> bool:
    return isinstance(table, TableFile | str | os.PathLike)


def read_whole(
    table: Any,
    owner: str,
    *,
    required: Sequence[str] = (),
    labels: Sequence[str] = (),
    others: bool = True,
    decimal: str | None = None,
) -> Columns:
    """The `required` columns under those names, and any `others`. `labels` are never numbers.

    `decimal` overrides the mark that the cells show, but not a `TableFile`'s own.
    """
    if not is_file(table):
        table = as_frame(table, owner)
        if not len(table.columns):
            raise InputError(f"{owner} has no columns. Give at least one.")
        kinds = zip(table.columns, table.dtypes, strict=True)
        labels = [*labels, *(str(n) for n, kind in kinds if isinstance(kind, pd.CategoricalDtype))]
    source = open_table(table, Wanted(required, others=others), owner)
    found = Columns(whole(replace(source, decimal=source.decimal or decimal), labels=labels))
    found.repeated = repeated_names(source.header) if others else ()
    return found


def stacked(parts: Sequence[Column]) -> Column:
    """One column of several tables, each of which was read under its own decimal mark."""
    cells = [one.cells for one in parts]
    if len({one.type for one in cells}) > 1:
        cells = [pa.array(texts, pa.string()).take(at) for texts, at in map(distinct, cells)]
    return Column(
        pa.concat_arrays(cells),
        np.concatenate([one.numbers for one in parts]),
        sum((one.words for one in parts), Counter[str]()),
        any(one.categorical for one in parts),
    )


def unread(name: str, column: Column) -> str | None:
    """What to tell the user about words in a column of numbers."""
    if not column.words or not (column.numeric or len(column.present) > column.words.total()):
        return None
    if not column.numeric:
        return (
            f"column {name!r} is mostly numbers, but is read as categories, since it also has "
            f"{quoted(column.words, limit=4)}; empty those cells to have it read as numbers"
        ) if column.kinds > 3 * len(column.words) else None  # fmt: skip
    return (
        f"column {name!r} has {counted(column.words.total(), 'cell')} that cannot be read as a "
        f"number, such as {quoted(column.words, limit=3)}; they count as missing"
    )

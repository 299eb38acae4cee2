"""Read the cells of a study's columns as numbers and levels, and know the rows of totals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from eranos.arrays import Bools, Floats
from eranos.study.codes import LevelCode, NumberCode
from eranos.study.terms import Study
from eranos.tables.cells import ABSENT, NumberReader, distinct, label, read_levels
from eranos.tables.header import name_key
from eranos.tables.source import LEADING, Chunk, Source
from eranos.tables.totals import labels_totals
from eranos.tables.value_labels import by_label, missing_by_label, relabeled

Code = NumberCode | LevelCode


class Cells(NamedTuple):
    """One column of a chunk. `read` has its numbers or its levels' indices, before any clipping."""

    written: pa.Array
    read: Any
    encoded: Floats
    missing: Bools
    outside: Bools
    unreadable: Counter[str]


class CellReader:
    def __init__(self, study: Study, source: Source, codes: Sequence[Code]) -> None:
        self._study, self._source, self._codes = study, source, codes
        numeric = [code.name for code in codes if isinstance(code, NumberCode)]
        self.numbers = NumberReader(source, [name for name in numeric if name in source.columns])

    def columns(self, chunk: Chunk) -> dict[Code, Cells]:
        absent = pa.nulls(chunk.rows, "string")
        return {code: self.column(code, chunk.cells.get(code.name, absent)) for code in self._codes}

    def column(self, code: Code, cells: pa.Array) -> Cells:
        target, labels = self._study.target, self._source.value_labels.get(code.name, {})
        blanks = self._study.features.get(code.name, target).missing
        if code.name in (target.exposure, target.entry):
            blanks = ()
        if isinstance(code, LevelCode):
            named = by_label(code.name, labels, code.levels, blanks) if labels else {}
            texts = relabeled(cells, named) if named else cells
            indices, unknown = read_levels(texts, code.levels, blanks)
            none = np.zeros(len(indices), dtype=bool)
            return Cells(cells, indices, code.table[:, indices], indices == ABSENT, none, unknown)
        blanks = missing_by_label(code.name, labels, blanks)
        raw, unreadable = self.numbers.read(code.name, cells, blanks)
        bounded, outside = code.bounded(raw)
        values, missing = code.standardized(bounded), np.isnan(raw)
        values[missing] = 0
        return Cells(cells, raw, values, missing, outside, unreadable)

    def totals(self, chunk: Chunk, columns: Mapping[Code, Cells]) -> Bools:
        """By a label in the first two columns, as an id, or where the study cannot read it."""
        found, source = np.zeros(chunk.rows, dtype=bool), self._source
        if source.mapping and source.mapping.totals is False:
            return found
        for name in source.columns:
            if name == self._study.privacy.unit or name.startswith(LEADING):
                second = name.startswith(f"{LEADING}1")
                found |= labels_totals(chunk.cells[name], averages=not second)
        for code, column in columns.items():
            own = source.mapping and source.mapping.column(code.name).name
            first = name_key(own or code.name) == name_key(source.header[0])
            strays = pa.array(map(label, column.unreadable), pa.string())
            if labels := strays.filter(labels_totals(strays, averages=first)).to_pylist():
                texts, indices = distinct(column.written)
                found |= np.array([text in labels for text in texts])[indices]
        return found

"""Find the table among the visible sheets of a workbook, and read each cell with its type."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

import pyarrow as pa
import python_calamine as calamine

from eranos.display.text import counted, folded, quoted
from eranos.errors import InputError
from eranos.files import explained
from eranos.tables.cells import label, with_numbers, written
from eranos.tables.header import (
    SEARCH_LINES,
    Header,
    best_header,
    given_header,
    likeness,
    locate,
    locate_also,
    refuse_late_header,
)
from eranos.tables.source import CHUNK_CELLS, Chunk, Source, TableFile, Wanted

Place = tuple[int, int]
Faults = dict[Place, str]

_DAMAGE = (
    calamine.CalamineError, BadZipFile, zlib.error, ParseError, ExpatError,
    ArithmeticError, EOFError, LookupError, RuntimeError, ValueError,
)  # fmt: skip


@dataclass(frozen=True)
class Sheet:
    """`rows` gives rows of one width from A1 on, and an empty cell as "".

    `merged_down` is the row and column of each cell that spans rows. One that spans columns too is
    a note, and is left out.
    """

    name: str
    rows: Callable[[], Iterator[list[object]]]
    merged_down: Sequence[Place]


def open_workbook(file: TableFile, sheets: Iterator[Sheet], wanted: Wanted) -> Source:
    """`sheets` come one at a time, so that only the one that is kept stays in memory."""
    sheet, header = _table(file, sheets, wanted)
    positions = locate(header.names, wanted, f"Sheet {sheet.name!r} of {file.path}")
    _refuse_merged_rows(file, sheet, header, positions)
    positions |= locate_also(header.names, wanted, positions)

    def chunks(_: Collection[str]) -> Iterator[Chunk]:
        rows = _body(file, sheet, header, positions, wanted.aligned)
        while part := list(islice(rows, CHUNK_CELLS // len(positions))):
            yield Chunk(dict(zip(positions, map(_cells, zip(*part, strict=True)), strict=True)))

    dialect = {"sheet": sheet.name, "header_line": header.lines or None}
    name, columns = str(file.path), list(positions)
    return Source(name, header.names, columns, chunks, file.decimal, False, dialect)


def chosen_sheets(path: Path, visible: Sequence[str], only: str | None) -> list[str]:
    chosen = [name for name in visible if only is None or folded(name) == folded(str(only))]
    if visible and not chosen:
        raise InputError(f"{path} has no visible sheet {only!r}. Give one of {quoted(visible)}.")
    return chosen


def visible_names(book: calamine.CalamineWorkbook) -> list[str]:
    shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    return [one.name for one in book.sheets_metadata if (one.typ, one.visible) == shown]


def calamine_rows(
    path: Path, sheet: calamine.CalamineSheet, faults: Faults
) -> Iterator[list[object]]:
    """`faults` is the text, by row and column, of each cell that calamine has no true value for."""
    left = sheet.start[1] if sheet.start else 0
    width = max([left + sheet.width, *(column + 1 for _, column in faults)])
    faulty = {row for row, _ in faults}
    with damage_explained(path):
        # calamine ends before any last rows that hold nothing but faults.
        padded = zip_longest(sheet.iter_rows(), range(max(faulty, default=0) + 1))
        for at, cells in enumerate(cells or [] for cells, _ in padded):
            row: list[object] = [*[""] * left, *cells, *[""] * (width - left - len(cells))]
            if at in faulty:
                row = [faults.get((at, column), cell) for column, cell in enumerate(row)]
            yield row


@contextmanager
def damage_explained(path: Path, *also: type[Exception]) -> Iterator[None]:
    try:
        with explained(path, "read"):
            yield
    except InputError:
        raise
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported, and is no Exception.
        if not isinstance(error, _DAMAGE + also) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"Cannot read {path} as a workbook: {error!s:.120}. Save it again, as .xlsx or CSV."
        ) from None


def _refuse_merged_rows(
    file: TableFile, sheet: Sheet, header: Header, positions: Mapping[str, int]
) -> None:
    """Filling the value down would let one row decide how others are read."""
    names = {at: name for name, at in positions.items()}
    for row, column in sheet.merged_down:
        if row >= header.lines and column in names:
            raise InputError(
                f"In {file.path}, the cell of {names[column]!r} in row {row + 1} is merged with "
                "the rows below. Unmerge such cells, and give each row its own value."
            )


def _table(file: TableFile, sheets: Iterator[Sheet], wanted: Wanted) -> tuple[Sheet, Header]:
    """The one sheet that names the wanted columns, or else the one that comes nearest."""
    best, most, fitting, seen = None, (False, 0), [], []
    for sheet in sheets:
        top = enumerate(islice(sheet.rows(), SEARCH_LINES), 1)
        rows = [Header(list(map(_text, row)), line) for line, row in top if not _blank(row)]
        if not rows:
            continue
        seen.append(sheet.name)
        if file.columns is not None:
            header = given_header(file, rows[0], file.columns)
        else:
            header = best_header(file, rows, wanted) or rows[0]
        fits, found = score = likeness(header, wanted)
        # Another year's rows, with a column or two renamed, must not be passed over in silence.
        if fits or found > max(1, len(wanted.required) / 2):
            fitting.append(sheet.name)
        if score > most:
            best, most = (sheet, header), score
    if len(fitting) > 1:
        raise InputError(
            f"{file.path} has {len(fitting)} sheets that could be the table: {quoted(fitting)}. "
            "Name one with --sheet, or put all their rows on one sheet."
        )
    if not seen:
        raise InputError(f"{file.path} is empty, but for any hidden sheets. Unhide the table's.")
    if best is None:
        raise InputError(
            f"{file.path} has no column {quoted(wanted.required or wanted.optional)} on its "
            f"visible sheets, {quoted(seen)}. Check the names. If it has no header, name its "
            "columns with --columns."
        )
    return best


def _body(
    file: TableFile, sheet: Sheet, header: Header, positions: Mapping[str, int], aligned: bool
) -> Iterator[Sequence[object]]:
    """The wanted cells of each row. Blank rows are kept only between others, and if `aligned`."""
    width, blanks = len(header.names), 0
    for line, row in enumerate(islice(sheet.rows(), header.lines, None), header.lines + 1):
        if _blank(row):
            blanks += aligned
            continue
        if not _blank(row[width:]):
            raise InputError(
                f"--columns gives {counted(width, 'name')}, and row {line} of {file.path} has "
                "cells to the right of them. Name every column, starting at A."
            )
        refuse_late_header(file, map(_text, row), line)
        yield from [[""] * len(positions)] * blanks
        row += [""] * (width - len(row))
        yield [row[at] for at in positions.values()]
        blanks = 0


def _blank(row: Sequence[object]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in set(row))


def _text(cell: object) -> str:
    return label(cell) if isinstance(cell, float) else written(cell)


def _cells(cells: Sequence[object]) -> pa.Array:
    numbers = [cell if isinstance(cell, float) else None for cell in cells]
    return with_numbers(pa.array(map(_text, cells), pa.string()), pa.array(numbers, pa.float64()))

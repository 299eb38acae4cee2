"""The visible sheets of an .xls workbook.

xlrd reads them, and not calamine, which makes room for every sheet's whole range on opening, and
ends the process if there is none. The format's 65,536 rows of 256 columns are within the limit.
"""

import io
import struct
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import xlrd
from xlrd.compdoc import CompDoc, CompDocError

from eranos.errors import InputError
from eranos.tables.packing import Contents
from eranos.tables.source import check_held, check_sheet, check_swelling
from eranos.tables.workbooks import Sheet, chosen_sheets, damage_explained

_DAMAGE = (
    xlrd.XLRDError, xlrd.formula.FormulaError, CompDocError, struct.error,
    AssertionError, AttributeError, TypeError,
)  # fmt: skip
_PASSWORD = "{} has a password. Save it without one."


def xls_sheets(contents: Contents, only: str | None) -> Iterator[Sheet]:
    path = contents.path
    with damage_explained(path, *_DAMAGE):
        book = _book(contents)
        visible = [n for at, n in enumerate(book.sheet_names()) if not book._sheet_visibility[at]]
        for name in chosen_sheets(path, visible, only):
            sheet = book.sheet_by_name(name)
            book.unload_sheet(name)
            check_sheet(path, name, sheet.nrows, sheet.ncols)
            # A text is stored once, and is copied for every cell that has it.
            cells = (cell for row in range(sheet.nrows) for cell in sheet.row_values(row))
            check_swelling(path, contents.packed, sum(len(c) for c in cells if isinstance(c, str)))
            down = [
                (top, at) for top, end, at, to in sheet.merged_cells if to - at == 1 < end - top
            ]
            yield Sheet(name, partial(_rows, path, sheet, book.datemode), down)


def _book(contents: Contents) -> xlrd.Book:
    check_held(contents.path, size := contents.size())
    content = contents.start(size)
    streams = CompDoc(content, logfile=io.StringIO())
    # This is also how an .xlsx workbook with a password is stored.
    if any(entry.name == "EncryptedPackage" for entry in streams.dirlist):
        raise InputError(_PASSWORD.format(contents.path))
    _refuse_circles(streams)
    try:
        return xlrd.open_workbook(
            file_contents=content,
            logfile=io.StringIO(),
            formatting_info=True,  # for the merged cells
            on_demand=True,
            ragged_rows=True,
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise InputError(_PASSWORD.format(contents.path)) from None
        raise


def _refuse_circles(streams: CompDoc) -> None:
    """xlrd would follow a short stream's sectors round and round, until the memory is full."""
    for entry in streams.dirlist:
        if (
            entry.name.lower() in ("workbook", "book")
            and entry.tot_size < streams.min_size_std_stream
        ):
            sector = entry.first_SID
            for _ in streams.SSAT:
                sector = streams.SSAT[sector] if sector >= 0 else sector
            if sector >= 0:
                raise CompDocError("its sectors run in a circle")


def _rows(path: Path, sheet: xlrd.sheet.Sheet, epoch: int) -> Iterator[list[object]]:
    with damage_explained(path, *_DAMAGE):
        for at in range(sheet.nrows):
            row = list(map(partial(_cell, epoch), sheet.row_types(at), sheet.row_values(at)))
            yield row + [""] * (sheet.ncols - len(row))


def _cell(epoch: int, kind: int, value: float | str) -> object:
    if kind == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code.get(value, "#VALUE!")
    if kind == xlrd.XL_CELL_BOOLEAN:
        return bool(value)
    if kind == xlrd.XL_CELL_DATE and isinstance(value, float):
        try:
            moment: datetime = xlrd.xldate_as_datetime(value, epoch)
        except (OverflowError, ValueError):
            return "#NUM!"
        return moment.time() if 0 <= value < 1 else moment
    return value

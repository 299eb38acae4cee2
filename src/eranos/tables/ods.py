"""The visible sheets of an .ods workbook.

The file is first surveyed for what calamine does not tell. That reads an error such as #DIV/0! as
empty or as 0, knows no merged cells, and unfolds every sheet's repeated cells on opening.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from xml.parsers import expat

import python_calamine as calamine

from eranos.errors import InputError
from eranos.tables.packing import ODS, Contents, archive_of, check_parts
from eranos.tables.source import check_held, check_sheet, check_swelling
from eranos.tables.workbooks import (
    Faults,
    Place,
    Sheet,
    calamine_rows,
    chosen_sheets,
    damage_explained,
    visible_names,
)

_CELLS = ("table:table-cell", "table:covered-table-cell")
_VALUES = ("value", "value-type", "string-value", "date-value", "time-value", "boolean-value")
_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|Err:\d+")
# calamine drops whatever lies beyond these.
_MOST_ROWS, _MOST_COLUMNS = 2**20, 2**14
# What calamine takes for one cell, which a repeated cell costs as much as any other.
_CELL_BYTES = 32


def ods_sheets(contents: Contents, only: str | None) -> Iterator[Sheet]:
    path, survey = contents.path, _Survey(contents)
    with damage_explained(path), contents.open() as stream, archive_of(contents) as archive:
        check_held(path, check_parts(contents, archive.infolist()))
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise InputError(f"{path} has a password. Save it without one.")
        # Without namespaces, since calamine goes by the prefixes.
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = survey.start, survey.end
        parser.CharacterDataHandler = survey.text
        with archive.open(ODS) as part:
            parser.ParseFile(part)
        book = calamine.CalamineWorkbook.from_filelike(stream)
        for name in chosen_sheets(path, visible_names(book), only):
            cells, found = (
                book.get_sheet_by_name(name, load_merged_cells=False),
                survey.sheets[name],
            )
            if cells.end:
                yield Sheet(name, partial(calamine_rows, path, cells, found.faults), found.down)


@dataclass
class _Found:
    name: str = ""
    faults: Faults = field(default_factory=dict)
    down: list[Place] = field(default_factory=list)
    height: int = 0
    width: int = 0


class _Survey:
    """Follows the XML, and refuses it as soon as its cells would unfold past a limit."""

    def __init__(self, contents: Contents) -> None:
        self.sheets, self._contents, self._sheet = dict[str, _Found](), contents, _Found()
        self._rows = self._columns = range(0)
        self._cell: dict[str, str] | None = None
        self._shown, self._size, self._calculated = "", 0, False
        self._earlier = self._unfolded = 0

    def start(self, tag: str, about: dict[str, str]) -> None:
        if self._cell is not None:
            if tag in _CELLS:
                raise ValueError("a cell holds another table")
            self._size += _count(about, "text:c") if tag == "text:s" else 0
            self._calculated |= tag == "text:p"
        elif tag in _CELLS:
            repeats = _count(about, "table:number-columns-repeated")
            self._columns = range(self._columns.stop, self._columns.stop + repeats)
            self._cell, self._shown, self._size = about, "", sum(map(len, about.values()))
            self._calculated = False
        elif tag == "table:table-row":
            repeats = _count(about, "table:number-rows-repeated")
            self._rows, self._columns = range(self._rows.stop, self._rows.stop + repeats), range(0)
        elif tag == "table:table":
            self._earlier += self._sheet.height * self._sheet.width
            self._sheet, self._rows = _Found(about.get("table:name", "")), range(0)
            self.sheets[self._sheet.name] = self._sheet

    def text(self, text: str) -> None:
        self._size += len(text)
        self._shown = (self._shown + text)[:40]

    def end(self, tag: str) -> None:
        if tag not in _CELLS or (cell := self._cell) is None:
            return
        self._cell, sheet = None, self._sheet
        spans = (_count(cell, f"table:number-{side}-spanned") for side in ("rows", "columns"))
        if next(spans) > 1 == next(spans):
            sheet.down.append((self._rows.start, self._columns.start))
        valued, formula = any(f"office:{key}" in cell for key in _VALUES), cell.get("table:formula")
        if valued or formula:
            self._make_room()
        failed = cell.get("calcext:value-type") == "error" or _ERROR.fullmatch(self._shown)
        if formula and (failed or not (valued or self._calculated)):
            fault = self._shown or formula.removeprefix("of:")
            sheet.faults |= dict.fromkeys(product(self._rows, self._columns), fault)

    def _make_room(self) -> None:
        sheet, path = self._sheet, self._contents.path
        sheet.height, sheet.width = self._rows.stop, max(sheet.width, self._columns.stop)
        check_sheet(path, sheet.name, sheet.height, sheet.width, self._earlier)
        if sheet.height > _MOST_ROWS or sheet.width > _MOST_COLUMNS:
            raise InputError(
                f"Sheet {sheet.name!r} of {path} passes the limit of {_MOST_ROWS:,} rows or "
                f"{_MOST_COLUMNS:,} columns. Save the table as CSV."
            )
        self._unfolded += len(self._rows) * len(self._columns) * (self._size + _CELL_BYTES)
        check_swelling(path, self._contents.packed, self._unfolded)


def _count(about: dict[str, str], key: str) -> int:
    if (count := int(about.get(key, 1))) < 1:
        raise ValueError(f"{key} is {count}")
    return count

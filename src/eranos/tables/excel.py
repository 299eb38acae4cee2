"""The visible sheets of an .xlsx workbook.

The file is first searched for what calamine does not tell. That reads an error such as #DIV/0!,
and a formula that was never calculated, as an empty cell. And it ends the process, with no
exception, on a sheet that is too large for the memory.
"""

import html
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

import python_calamine as calamine

from eranos.errors import InputError
from eranos.tables.packing import XLSX, Contents, archive_of, check_parts
from eranos.tables.source import LONGEST_CELL, check_held, check_sheet, check_swelling
from eranos.tables.workbooks import (
    Faults,
    Sheet,
    calamine_rows,
    chosen_sheets,
    damage_explained,
    visible_names,
)

_BLOCK_BYTES = 2**22
# Cells with nothing but a format close themselves, and take no room.
_FILLED = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
_ERROR = re.compile(rb'<c r="([A-Z]+)(\d+)"[^<>]* t="e"[^<>/]*>(?:<f[^<]*(?:</f>)?)?<v>([^<]*)')
# A formula whose result is empty text is marked "str", and is an empty cell.
_FORMULA = rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>/]*><f[^<>]*>([^<]*)(?:</f>)?(?:%b)?</c>'
_NO_RESULT = rb"<v ?/>|<v></v>"
_SHARED = re.compile(rb' t="s"[^<>]*><(?:\w+:)?v>(\d{1,9})<')
_SHORT_TEXT = 256


def xlsx_sheets(contents: Contents, only: str | None) -> Iterator[Sheet]:
    path = contents.path
    with damage_explained(path), contents.open() as stream, archive_of(contents) as archive:
        check_held(path, check_parts(contents, archive.infolist()))
        book = calamine.CalamineWorkbook.from_filelike(stream)
        for name in chosen_sheets(path, visible_names(book), only):
            faults = _faulty_cells(contents, archive, name)
            cells = book.get_sheet_by_name(name, load_merged_cells=True)
            if cells.end:
                check_sheet(path, name, cells.end[0] + 1, cells.end[1] + 1)
                spans = cells.merged_cell_ranges
                down = [top for top, end in spans if top[0] < end[0] and top[1] == end[1]]
                yield Sheet(name, partial(calamine_rows, path, cells, faults), down)


def _faulty_cells(contents: Contents, archive: ZipFile, sheet: str) -> Faults:
    """Check a sheet's size, and give the text of its cells that have no value, by their place."""
    # XlsxWriter saves 0 where it has no result, and asks for the workbook to be calculated. To
    # doubt only the zeros would bias a column whose results are real.
    stale = b'fullCalcOnLoad="1"' in archive.read(XLSX)
    formula = re.compile(_FORMULA % (_NO_RESULT + b"|<v>[^<]*</v>" * stale))
    path, faults, rows, columns = contents.path, Faults(), 0, 0
    long_texts, copied = _long_texts(archive), 0
    with archive.open(_part(archive, sheet)) as stream:
        for block in _whole_rows(path, stream):
            if filled := _FILLED.findall(block):
                rows = max(rows, *map(int, {digits for _, digits in filled}))
                columns = max(columns, *map(_column, {letters for letters, _ in filled}))
                check_sheet(path, sheet, rows, columns)
            if long_texts:
                copied += sum(long_texts.get(int(index), 0) for index in _SHARED.findall(block))
                check_swelling(path, contents.packed, copied)
            for sign, pattern, prefix in ((b't="e"', _ERROR, ""), (b"<f", formula, "=")):
                for letters, digits, text in pattern.findall(block) if sign in block else ():
                    place = int(digits) - 1, _column(letters) - 1
                    faults[place] = prefix + html.unescape(text.decode())
    return faults


def _long_texts(archive: ZipFile) -> dict[int, int]:
    """Their sizes, by number. A text is stored once, and calamine copies it for every cell."""
    sizes, index = {}, 0
    for part in archive.namelist():
        if part.lower() == "xl/sharedstrings.xml":
            with archive.open(part) as stream:
                for _, element in ElementTree.iterparse(stream):
                    if element.tag.rpartition("}")[2] == "si":
                        if (size := sum(map(len, element.itertext()))) > _SHORT_TEXT:
                            sizes[index] = size
                        index += 1
                        element.clear()
    return sizes


def _part(archive: ZipFile, sheet: str) -> str:
    """The file in the archive that holds a sheet."""
    sheets = ElementTree.fromstring(archive.read(XLSX)).iterfind(".//{*}sheet")
    about = {one.get("name"): one.attrib for one in sheets}[sheet]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"] for link in links}
    [link] = (value for key, value in about.items() if key.endswith("}id"))
    return str(PurePosixPath("/xl", targets[link])).lstrip("/")


def _whole_rows(path: Path, stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := stream.read(_BLOCK_BYTES):
        rows, _, rest = (rest + block).rpartition(b"row>")
        if len(rest) > LONGEST_CELL:
            raise InputError(
                f"{path} has a row of more than {LONGEST_CELL // 10**6} MB, which is the limit. "
                "Copy the table to a new workbook, or save it as CSV."
            )
        yield rows


def _column(letters: bytes) -> int:
    """A column's number, counting from 1.

    >>> _column(b"A"), _column(b"AB")
    (1, 28)
    """
    return sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))

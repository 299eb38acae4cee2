"""Find a file's header and delimiter by looking for the columns that are wanted."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from eranos.display.text import counted, quoted
from eranos.errors import InputError
from eranos.tables.names import name_key
from eranos.tables.source import TableFile, Wanted

SEARCH_LINES = 100
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Header:
    """The columns' names, and how many lines come before the first row."""

    names: Sequence[str]
    delimiter: str
    lines: int


def find_header(start: Sequence[str], file: TableFile, wanted: Wanted) -> Header:
    """Take the first of the file's `start` lines that names every column that is required."""
    if file.columns is not None:
        return _given_header(start, file, file.columns)
    required = set(map(name_key, wanted.required))
    known = required | set(map(name_key, wanted.optional))
    best, most = None, 0
    for header in _candidates(start, file.delimiter or _DELIMITERS):
        found = known.intersection(map(name_key, header.names))
        if (found or not known) and required <= found:
            return header
        if len(found) > most:
            best, most = header, len(found)
    if best:
        return best  # so that the columns that it lacks can be named
    first = next(_candidates(start, file.delimiter or _DELIMITERS), None)
    if first is None:
        raise InputError(f"{file.path} is empty. Even a table with no rows needs its header line.")
    raise InputError(
        f"{file.path} has no column {quoted(wanted.required or wanted.optional)}; its first line "
        f"holds {quoted(first.names, limit=12)}. Check the names. If it has no header, name its "
        "columns with --columns; if its delimiter is not , ; | or a tab, give --delimiter."
    )


def _given_header(start: Sequence[str], file: TableFile, names: Sequence[str]) -> Header:
    first = next((index for index, line in enumerate(start) if line.strip()), None)
    if first is None:
        return Header(names, file.delimiter or ",", 0)
    readings = _readings(start, first, file.delimiter or _DELIMITERS)
    fitting = [row for row in readings if len(row.names) == len(names)]
    if not fitting or (len(fitting) > 1 and len(names) > 1):
        cells = counted(len(readings[0].names) if readings else 0, "cell")
        raise InputError(
            f"--columns gives {counted(len(names), 'name')}, and line {first + 1} of {file.path} "
            f"has {cells}. Name every column, and give --delimiter if the count is right."
        )
    if list(map(name_key, names)) == list(map(name_key, fitting[0].names)):
        return fitting[0]
    if set(map(name_key, names)) <= set(map(name_key, fitting[0].names)):
        raise InputError(f"{file.path} has a header in another order. Leave out --columns.")
    return Header(names, fitting[0].delimiter, 0)


def _candidates(start: Sequence[str], delimiters: str) -> Iterator[Header]:
    for index, line in enumerate(start):
        if line.strip():
            yield from _readings(start, index, delimiters)


def _readings(start: Sequence[str], index: int, delimiters: str) -> list[Header]:
    """The record that starts at a line, under each delimiter. The widest comes first."""
    readings = []
    for delimiter in delimiters:
        reader = csv.reader(start[index:], delimiter=delimiter, skipinitialspace=True)
        try:
            readings.append(Header(next(reader), delimiter, index + reader.line_num))
        except csv.Error:
            continue  # a cell past the csv module's size limit, which no header has
    return sorted(readings, key=lambda header: -len(header.names))

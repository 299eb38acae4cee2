"""Tell delimited text from a printed table, by the line that names the wanted columns."""

import csv
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from itertools import islice

from eranos.errors import InputError
from eranos.tables.decoding import Text, decoded
from eranos.tables.delimited import open_delimited
from eranos.tables.header import SEARCH_LINES, Header, delimited_header, find_header, likeness
from eranos.tables.packing import Contents
from eranos.tables.printed import Body, open_printed, printed_header, spaced_columns
from eranos.tables.source import LONGEST_CELL, Source, TableFile, Wanted


def open_text(file: TableFile, contents: Contents, wanted: Wanted) -> Source:
    # The csv module's own limit is lower, and would hold only in the blocks that it parses.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text = decoded(contents, file.encoding)
    with closing(text.lines()) as lines:
        start = list(islice(lines, SEARCH_LINES))
    if printed := None if file.delimiter else _printed(file, text, start, wanted):
        return open_printed(file, text, start, printed, wanted)
    return open_delimited(file, text, start, find_header(start, file, wanted), wanted)


def _printed(file: TableFile, text: Text, start: Sequence[str], wanted: Wanted) -> Header | None:
    """The header, if the table is a printed one."""
    if file.columns is not None:
        return spaced_columns(start, file, file.columns)
    delimited = delimited_header(start, file, wanted)
    fits, found = likeness(delimited, wanted) if delimited else (False, 0)
    printed = printed_header(
        start[: delimited.lines] if delimited and fits else start, file, wanted
    )
    if not (printed and delimited and fits):
        return printed if printed and likeness(printed, wanted) > (fits, found) else None
    if not likeness(printed, wanted)[0]:
        return None
    if printed.lines == delimited.lines:
        # With no name to look for, any line will do as the header of one column.
        sure = found or len(delimited.names) > 1
        return printed if sure or _holds_rows(Body(file, text, start, printed, wanted)) else None
    # The earlier line is a title, unless it heads a table of which the later one could be a row.
    if not wanted.others and _holds_rows(Body(file, text, start, printed, wanted, delimited.lines)):
        raise InputError(
            f"Line {printed.lines} of {file.path} could be its header, or a title above the "
            f"header on line {delimited.lines}. Remove or reword the title."
        )
    return None


def _holds_rows(body: Body) -> bool:
    try:
        return bool(deque(body.rows(body.settled(body.allowed())), maxlen=1))
    except InputError:
        return False

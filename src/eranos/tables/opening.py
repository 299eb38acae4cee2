"""The one way in for every table."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from eranos.errors import InputError
from eranos.tables.packing import ODS, XLSX, ZIP, Contents, unpacked, workbook_part
from eranos.tables.source import Source, Table, TableFile, Wanted
from eranos.tables.text import open_text

# A file's first bytes say what it is. Its name may not: many an export named .xls is text.
_PARQUET, _OLD_OFFICE = b"PAR1\x15", b"\xd0\xcf\x11\xe0"
_SAS = rb"\0{12}\xc2\xea\x81"
_STATISTICAL = {
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "SPSS": rb"\$FL[23]",
    "SAS": _SAS + rb"\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_UNREAD = {
    "SAS's catalog of formats, and no table. Give the .sas7bdat file": _SAS + rb"\x63",
    "from SAS's proc cport. Give a .sas7bdat file, or an .xpt of libname xport": rb"\*\*COMPRESSED",
    "an SPSS portable file. Save it as .sav": rb".{40}ASCII SPSS PORT FILE",
    "an SPSS file with a password. Save it without one": rb".{8}ENCRYPTEDSAV",
    "R's own format. Save the table with write.csv": rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]",
}


def open_table(table: Table, wanted: Wanted, name: str = "The table") -> Source:
    """Find the wanted columns. Messages call a file by its path, and a DataFrame by `name`."""
    if isinstance(table, TableFile) and table.mapping is not None:
        from eranos.tables.mapping import SiteMapping, mapped

        return mapped(SiteMapping.of(table.mapping), wanted, partial(_open_file, table))
    if isinstance(table, TableFile):
        return _open_file(table, wanted)
    if isinstance(table, str | os.PathLike):
        return _open_file(TableFile(table), wanted)

    import pandas as pd

    from eranos.tables.frames import open_frame

    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{name} is a {type(table).__name__}. Give a pandas DataFrame or a file's path."
        )
    return open_frame(table, wanted, name)


def _open_file(file: TableFile, wanted: Wanted) -> Source:
    contents = unpacked(Path(file.path))
    source = _open_contents(file, contents, wanted)
    if contents.member is None:
        return source
    return replace(source, dialect={"file": contents.member, **source.dialect})


def _open_contents(file: TableFile, contents: Contents, wanted: Wanted) -> Source:
    start = contents.start(64)
    if start.startswith(_PARQUET):
        from eranos.tables.parquet import open_parquet

        return open_parquet(file, contents.seekable(), wanted)
    if start.startswith((*ZIP, _OLD_OFFICE)):
        return _open_workbook(file, contents.seekable(), wanted)
    if form := _matching(_STATISTICAL, start):
        from eranos.tables.statistical import open_statistical

        return open_statistical(file, contents.seekable(), form, wanted)
    if what := _matching(_UNREAD, start):
        raise InputError(f"{file.path} is {what}.")
    return open_text(file, contents, wanted)


def _open_workbook(file: TableFile, contents: Contents, wanted: Wanted) -> Source:
    from eranos.tables.workbooks import open_workbook

    if contents.start(4) == _OLD_OFFICE:
        from eranos.tables.xls import xls_sheets as sheets
    elif (part := workbook_part(contents)) == XLSX:
        from eranos.tables.excel import xlsx_sheets as sheets
    elif part == ODS:
        from eranos.tables.ods import ods_sheets as sheets
    else:
        # calamine reads these too, but nothing tells beforehand whether a sheet fits the memory.
        raise InputError(f"{file.path} is an .xlsb workbook. Save it as .xlsx or CSV.")
    return open_workbook(file, sheets(contents, file.sheet), wanted)


def _matching(starts: Mapping[str, bytes], start: bytes) -> str | None:
    return next((name for name, known in starts.items() if re.match(known, start, re.DOTALL)), None)

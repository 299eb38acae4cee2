"""The one way in for every table."""

import os
from functools import partial
from pathlib import Path

from eranos.errors import InputError
from eranos.files import explained
from eranos.tables.delimited import open_delimited
from eranos.tables.source import Source, Table, TableFile, Wanted

# A file's first bytes say what it is. Its name may not: many an export named .xls is text.
_PARQUET, _ZIP, _OLD_OFFICE = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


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
    path = Path(file.path)
    with explained(path, "read"):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe. Give the path of one file.")
        with path.open("rb") as stream:
            start = stream.read(len(_PARQUET))
    if start == _PARQUET:
        from eranos.tables.parquet import open_parquet

        return open_parquet(file, wanted)
    if start.startswith(_ZIP):
        from eranos.tables.excel import open_workbook

        return open_workbook(file, wanted)
    if start.startswith(_OLD_OFFICE):
        # calamine reads .xls and .ods, but takes their errors for empty cells, with no size limit.
        raise InputError(
            f"{path} is an old .xls workbook, or has a password. Save it as .xlsx with no "
            "password, or as CSV."
        )
    return open_delimited(file, wanted)

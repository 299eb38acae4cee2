"""The one way in for every table."""

import os

from eranos.errors import InputError
from eranos.tables.delimited import open_file
from eranos.tables.source import Source, Table, TableFile, Wanted


def open_table(table: Table, wanted: Wanted, name: str = "The table") -> Source:
    """Find the wanted columns. Messages call a file by its path, and a DataFrame by `name`."""
    if isinstance(table, TableFile):
        return open_file(table, wanted)
    if isinstance(table, str | os.PathLike):
        return open_file(TableFile(table), wanted)

    import pandas as pd

    from eranos.tables.frames import open_frame

    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{name} is a {type(table).__name__}. Give a pandas DataFrame or a CSV file's path."
        )
    return open_frame(table, wanted, name)

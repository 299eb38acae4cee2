"""What every result shares: its text, its notebook display, and its CSV and JSON files."""

import csv
import io
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eranos.display.text import cell, paragraph, printable, text_table
from eranos.errors import InputError
from eranos.files import PathLike, write_bytes

if TYPE_CHECKING:
    import pandas as pd

TableRows = Sequence[Mapping[str, Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A column that is copied as it was written is text, even where it holds numbers.
_NEGATIVE = re.compile(r" *-([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)? *")
# An estimate with its interval, which holds nothing that could run.
_WITH_INTERVAL = re.compile(r"-[0-9.e+-]+ \([0-9.e+-]+ to [0-9.e+-]+\)")
_OTHER_FORMATS = (
    ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".gz", ".zip", ".dta", ".sav", ".zsav",
    ".sas7bdat", ".xpt",
)  # fmt: skip


@dataclass(frozen=True)
class View:
    """A titled table with notes under it. `formats` holds a format spec by column."""

    title: str
    columns: Sequence[str]
    rows: TableRows
    notes: Sequence[str] = ()
    formats: Mapping[str, str] = field(default_factory=dict)

    @property
    def header(self) -> list[str]:
        return [printable(column).replace("_", " ") for column in self.columns]

    @property
    def cells(self) -> list[list[str]]:
        return [
            [cell(row.get(column), self.formats.get(column, ".4g")) for column in self.columns]
            for row in self.rows
        ]

    @property
    def left(self) -> list[bool]:
        """Which columns hold text, and so are set flush left."""
        return [any(isinstance(row.get(name), str) for row in self.rows) for name in self.columns]

    def text(self) -> str:
        table = text_table(self.header, self.cells, self.left) if self.rows else ""
        notes = "\n".join(map(paragraph, self.notes))
        return "\n\n".join(part for part in (paragraph(self.title), table, notes) if part)

    def html(self) -> str:
        def wrap(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

        body = "".join(f"<tr>{wrap('td', row)}</tr>" for row in self.cells)
        head = f"<thead><tr>{wrap('th', self.header)}</tr></thead>"
        table = f"<table>{head}<tbody>{body}</tbody></table>"
        # The class keeps a notebook from reading the text between two dollar signs as TeX.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{wrap("p", [self.title])}{table}'
            f"{wrap('p', self.notes)}</div>"
        )


class Result(ABC):
    """A record that shows itself in a terminal, in a notebook and as a DataFrame."""

    @abstractmethod
    def _view(self) -> View: ...

    def _shown(self) -> View:
        """For a person to read, where that differs from what a program gets."""
        return self._view()

    def to_dataframe(self) -> "pd.DataFrame":
        """The result's table, indexed by its first column."""
        import pandas as pd

        view = self._view()
        return pd.DataFrame(list(view.rows), columns=list(view.columns)).set_index(view.columns[0])

    def __getitem__(self, name: str) -> Any:
        """One row of the result's table."""
        view = self._view()
        return dict({row[view.columns[0]]: row for row in view.rows}[name])

    def __iter__(self) -> Iterator[str]:
        view = self._view()
        return (row[view.columns[0]] for row in view.rows)

    def __repr__(self) -> str:
        return self._shown().text()

    def _repr_html_(self) -> str:
        return self._shown().html()


def csv_path(path: PathLike) -> Path:
    """Refuse a name under which other programs would not open CSV."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"{path} would hold CSV, and not {suffix}. Give a name that ends in .csv.")
    return Path(path)


def csv_bytes(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, ids: Collection[str] = ()
) -> bytes:
    """Write a table in which no text can run as a formula, or rewrite a terminal.

    The columns `ids` keep every character, since they must still join with the user's own table.

    >>> csv_bytes(["name", "value"], [["=1+1", -2.5]])
    b"name,value\\r\\n'=1+1,-2.5\\r\\n"
    >>> csv_bytes(["kept"], [["-1.886"], ["-1+2"]]).split()
    [b'kept', b'-1.886', b"'-1+2"]
    """
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(_shown, header))
    writers = [_inert if name in ids else _shown for name in header]
    writer.writerows([write(one) for write, one in zip(writers, row, strict=True)] for row in rows)
    text = stream.getvalue()
    # Excel reads UTF-8 only after a byte-order mark, which plain ASCII is better without.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def view_csv(view: View, *, ids: Collection[str] = ()) -> bytes:
    rows = ([row.get(name) for name in view.columns] for row in view.rows)
    return csv_bytes(view.columns, rows, ids=ids)


def save_results(
    folder: PathLike,
    fields: Mapping[str, Any],
    rows: TableRows,
    name: str = "repeats.csv",
    json_name: str | None = None,
) -> None:
    """By default the JSON is named after its kind."""
    table = csv_bytes(list(rows[0]), (list(row.values()) for row in rows))
    write_bytes(Path(folder, name), table)
    write_bytes(
        Path(folder, json_name or f"{fields['kind']}.json"), json.dumps(fields, indent=1).encode()
    )


def _shown(value: object) -> object:
    return _inert(printable(value) if isinstance(value, str) else value)


def _inert(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        harmless = _NEGATIVE.fullmatch(value) or _WITH_INTERVAL.fullmatch(value)
        return value if harmless else "'" + value
    return None if isinstance(value, float) and math.isnan(value) else value

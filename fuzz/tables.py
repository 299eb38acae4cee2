"""Damage a table's file, then read it with a study and without. Anything but InputError is a fault.

    python fuzz/tables.py -max_total_time=60

An input's first byte picks the file, and its second the options. The rest is a list of edits, since
random bytes would seldom hold a header, or be a workbook or Parquet at all.
"""

import gzip
import io
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import openpyxl
import pandas as pd
import xlwt

if __name__ == "__main__":
    import atheris

_READERS = ["eranos.tables"]
with atheris.instrument_imports(include=_READERS) if __name__ == "__main__" else nullcontext():
    import eranos
    from eranos.rawdata.load import read_whole
    from eranos.tables import excel, ods, parquet, statistical, xls  # noqa: F401 (they load lazily)

NAMES = ["y", "x", "city", "id"]
ROWS = [[1.5, 2, "Oslo", "a"], [-3.25, 40, "Zürich", "b"], [0.5, None, "NA", "b"]]
STUDY = eranos.Study.from_dict({
    "name": "fuzz",
    "target": {"column": "y", "range": [-9, 9], "missing": ["?", -99]},
    "features": {"x": {"range": [0, 99]}, "city": {"levels": ["Oslo", "Zürich", 1]}},
    "privacy": {"unit": "id"},
})  # fmt: skip
OPTIONS: list[dict[str, Any]] = [
    {}, {}, {}, {"columns": NAMES}, {"decimal": ","}, {"delimiter": " "}, {"encoding": "utf-16"},
    {"encoding": "cp1252"},
]  # fmt: skip
TOKENS = [
    b'"', b",", b";", b"\t", b"\n", b"\r", b"\0", b".", b"-", b"0", b"1,234", b"1e999", b"9" * 30,
    b"\xef\xbb\xbf", b"\xff\xfe", b"\x81", b"\xc3\xbc", b"y,x,city,id\n", b"A", b"<", b"&#0;",
    b' t="e"', b' t="d"', b' t="b"', b' s="1"', b"<f>A1</f>", b'<c r="Z9"><v>1</v></c>',
]  # fmt: skip
EDIT_BYTES = 4


def _edited(content: bytes, edits: bytes) -> bytes:
    """Each edit is a place, a kind, and a byte or a token."""
    changed = bytearray(content)
    for at in range(0, len(edits) - EDIT_BYTES + 1, EDIT_BYTES):
        high, low, kind, value = edits[at : at + EDIT_BYTES]
        place = (256 * high + low) % (len(changed) + 1)
        cut, new = [
            (1, bytes([value])), (0, bytes([value])), (value % 32, b""),
            (0, TOKENS[value % len(TOKENS)]),
        ][kind % 4]  # fmt: skip
        changed[place : place + cut] = new
    return bytes(changed)


def _workbook() -> bytes:
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in [["Title"], NAMES, *ROWS, ["#DIV/0!", "=A3", True, pd.Timestamp("2020-01-31")]]:
        book.active.append(row)
    book.active.merge_cells("D4:E5")
    # Saving stamps the time on this part, and an input must mean the same on every run.
    book.save(stream)
    return _repacked(stream.getvalue(), "docProps/core.xml", lambda _: b"")


def _repacked(content: bytes, part: str, change: Callable[[bytes], bytes]) -> bytes:
    stream = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(stream, "w") as new:
        for name in old.namelist():
            new.writestr(ZipInfo(name), change(old.read(name)) if name == part else old.read(name))
    return stream.getvalue()


def _in_workbook(part: str, edits: bytes) -> bytes:
    return _repacked(WORKBOOK, part, lambda xml: _edited(xml, edits))


def _xls() -> bytes:
    book, stream = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Sheet1")
    for at, row in enumerate([NAMES, *ROWS]):
        for column, cell in enumerate(row):
            sheet.write(at, column, cell)
    book.save(stream)
    return stream.getvalue()


def _ods() -> bytes:
    FRAME.to_excel(stream := io.BytesIO(), engine="odf", index=False)
    return _repacked(stream.getvalue(), "meta.xml", lambda _: b"")


def _stata(version: int) -> bytes:
    stamp, stream = pd.Timestamp("2020-01-31"), io.BytesIO()
    FRAME.to_stata(stream, version=version, time_stamp=stamp, value_labels={"x": {2: "two"}})
    return stream.getvalue()


def _zipped(content: bytes) -> bytes:
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(ZipInfo("table.csv"), content)
    return stream.getvalue()


FRAME, WORKBOOK = pd.DataFrame(ROWS, columns=NAMES), _workbook()
TEXT = FRAME.to_csv(index=False, lineterminator="\n").encode()
ODS = _ods()
EUROPEAN = FRAME.to_csv(sep=";", decimal=",", quoting=1, lineterminator="\r\n")
PARTS = ["worksheets/sheet1.xml", "workbook.xml", "_rels/workbook.xml.rels", "styles.xml"]
FILES: list[Callable[[bytes], bytes]] = [
    bytes,
    lambda edits: TEXT + edits,
    partial(_edited, TEXT),
    partial(_edited, EUROPEAN.encode("cp1252")),
    partial(_edited, EUROPEAN.encode("utf-16")),
    partial(_edited, gzip.compress(TEXT, mtime=0)),
    partial(_edited, FRAME.to_parquet(compression=None)),
    partial(_edited, FRAME.drop(columns="id").rename_axis("id").to_parquet()),
    partial(_edited, WORKBOOK),
    *(partial(_in_workbook, f"xl/{part}") for part in [*PARTS, PARTS[0]]),
    partial(_edited, FRAME.to_string().encode()),
    partial(_edited, b'"y" "x" "city" "id"\n"1" 1.5 2 "Oslo" "a"\n"2" 0.5 NA "a \\"b" "b"\n'),
    partial(_edited, _zipped(TEXT)),
    partial(_edited, _xls()),
    lambda edits: _repacked(ODS, "content.xml", lambda xml: _edited(xml, edits)),
    *(partial(_edited, _stata(version)) for version in (114, 118)),
]


def exercise(data: bytes) -> int:
    """Return how many of the two readings went through."""
    file, options = data.ljust(2, b"\0")[:2]
    read = 0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        (path := Path(folder, "table")).write_bytes(FILES[file % len(FILES)](data[2:]))
        table = eranos.TableFile(path, **OPTIONS[options % len(OPTIONS)])
        with suppress(eranos.InputError):
            str(eranos.check(STUDY, table))
            read += 1
        with suppress(eranos.InputError):
            columns = read_whole(table, "The table").values()
            assert len({len(column) for column in columns}) == 1
            assert all(column.kinds <= len(column) for column in columns)
            read += 1
    return read


if __name__ == "__main__":
    atheris.Setup(sys.argv, exercise)
    atheris.Fuzz()

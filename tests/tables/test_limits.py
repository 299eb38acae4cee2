"""A file past a limit is refused with the limit's name, and one within it is read."""

import gzip
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import InputError
from eranos.tables import excel, packing, source, statistical
from helpers import flats, rents
from saving import edited, ods, parquet, rows_of, workbook, xls, zipped
from saving_statistical import sas, spss, stata

TABLE = flats(30)
CLEAN, ROWS = TABLE.to_csv(index=False, lineterminator="\n"), rows_of(TABLE)


def refused(path, message):
    with pytest.raises(InputError, match=message) as refusal:
        eranos.check(rents(), path)
    assert path.name in str(refusal.value)


def test_columns_of_text(write):
    header = "rent,area,city,lift" + "," * (source.MOST_COLUMNS - 4)
    assert eranos.check(rents(), write(header)).rows == 0
    refused(write(header + ","), "20,001 columns, and the limit is 20,000")


def test_columns_of_parquet(write, monkeypatch):
    monkeypatch.setattr(source, "MOST_COLUMNS", 4)
    assert eranos.check(rents(), write(parquet(TABLE))).rows == 30
    refused(write(parquet(TABLE.assign(floor=1))), "5 columns, and the limit is 4")


@pytest.mark.parametrize("rows", [0, 200], ids=["near the header", "in the body"])
def test_a_long_line(write, rows):
    start = "rent,area,city,lift,note\n" + "900,50,Oslo,1,\n" * rows + "900,50,Oslo,1,"
    assert eranos.check(rents(), write(start + "x" * 999_000)).rows == rows + 1
    refused(write(start + "x" * 10**6), f"Line {rows + 2} .* the limit of 1 MB")


@pytest.mark.parametrize("cell", ["XFD1048576", "T1000001", "XFD1300"])
def test_a_far_cell(write, cell):
    refused(write(workbook(ROWS, cells={cell: 1})), "limit is 20,000,000 cells. Clear any stray")


def test_a_far_cell_with_nothing_but_a_format_takes_no_room(write):
    far = b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    content = edited(workbook(ROWS), lambda xml: xml.replace(b"</sheetData>", far))
    assert eranos.check(rents(), write(content)).rows == 30


def test_a_large_workbook(write, monkeypatch):
    monkeypatch.setattr(source, "LARGEST_HELD", 10**6)
    content = edited(workbook(ROWS), lambda xml: xml + b" " * 2 * 10**6)
    refused(write(content), "unpacks to over 1 MB, the limit for a workbook")


def test_a_long_row_of_a_workbook(write, monkeypatch):
    monkeypatch.setattr(excel, "LONGEST_CELL", 10**6)
    content = edited(workbook(ROWS), lambda xml: xml + b" " * 2 * 10**6)
    refused(write(content), "a row of more than 1 MB")


ONES = pd.DataFrame(np.ones((40_000, 4)), columns=ROWS[0])
SWOLLEN = {
    "gzip": lambda: gzip.compress((CLEAN + "900,50,Oslo,1\n" * 10**5).encode()),
    "xlsx": lambda: edited(workbook(ROWS), lambda xml: xml + b" " * 3 * 10**6),
    "zip": lambda: zipped({"rents.csv": CLEAN + "900,50,Oslo,1\n" * 10**5}),
    "gzipped Stata": lambda: gzip.compress(stata(ONES)),
    "xlsx in a zip": lambda: zipped({"rents.xlsx": SWOLLEN["xlsx"]()}),
    "zsav": lambda: spss(ONES.assign(note=" " * 250), compress=True),
    "Parquet": lambda: parquet(pd.DataFrame(np.ones((10**6, 4), "int8"), columns=ROWS[0])),
    "Parquet with a long text in every row": lambda: parquet(
        TABLE.assign(city="x" * 10**5), compression="zstd", write_statistics=False
    ),
}


@pytest.mark.parametrize("form", SWOLLEN)
def test_a_file_may_swell_only_while_it_is_small(write, monkeypatch, form):
    path = write(SWOLLEN[form]())
    assert eranos.check(rents(), path).rows >= 30
    for module in (source, packing):
        monkeypatch.setattr(module, "SMALL_TABLE", 10**6)
    refused(path, "unpacks to more than 200 times its size")


def repeated_ods(rows=1, columns=1, sheets=1, cell=b'office:value-type="float" office:value="1">'):
    """The table, and then sheets of one cell that is repeated."""
    sheet = (
        b'<table:table table:name="More"><table:table-row table:number-rows-repeated="%d">'
        b'<table:table-cell table:number-columns-repeated="%d" %b</table:table-cell>'
        b"</table:table-row></table:table>"
    ) % (rows, columns, cell)
    end = b"</office:spreadsheet>"
    return edited(ods(ROWS), lambda xml: xml.replace(end, sheet * sheets + end), "content.xml")


def claiming(content, at, rows):
    return content[:at] + struct.pack("<i", rows) + content[at + 4 :]


def one_long_text_in_stata():
    """Every cell of the city refers to the one text, which is then made long."""
    content = stata(TABLE.loc[[0] * 3000].assign(city="x"), convert_strl=["city"])
    at, size = content.index(b"GSO") + 16, 50_000
    content = content[:at] + struct.pack("<I", size) + b"x" * (size - 2) + content[at + 4 :]
    places = content.index(b"<map>") + 5
    moved = [p + (size - 2) * (p > at) for p in struct.unpack_from("<14Q", content, places)]
    return content[:places] + struct.pack("<14Q", *moved) + content[places + 112 :]


SWELLS, CELLS = "unpacks to more than 200 times", "limit is 20,000,000 cells"
SPACES = b'office:value-type="string"><text:p><text:s text:c="2000000000"/></text:p>'
BOMBS = {
    "repeated rows of ods": (lambda: repeated_ods(10**6, 100), CELLS),
    "repeated cells of ods": (lambda: repeated_ods(10**6, 15), SWELLS),
    "many sheets of ods": (lambda: repeated_ods(10**4, 10, sheets=999), SWELLS),
    "more rows than ods has": (lambda: repeated_ods(2**20 + 1), "limit of 1,048,576 rows"),
    "repeated spaces of ods": (lambda: repeated_ods(cell=SPACES), SWELLS),
    "a shared text of xls": (lambda: xls([*ROWS, *[["x" * 30_000]] * 3000]), SWELLS),
    "a vast merged range of xls": (lambda: xls(ROWS, merged=[(40, 40, 0, 5)]).replace(
        struct.pack("<4H", 40, 40, 0, 5), struct.pack("<4H", 40, 2000, 0, 65_000)
    ), CELLS),
    "billions of rows in old Stata": (
        lambda: claiming(stata(TABLE, version=114), 6, 2 * 10**9), f"{SWELLS}|cut short"
    ),
    "billions of rows in Stata": (
        lambda: claiming(one := stata(TABLE), one.index(b"<N>") + 3, 2 * 10**9), SWELLS
    ),
    "a billion rows in SPSS": (lambda: claiming(spss(TABLE), 80, 10**9), SWELLS),
    "billions of rows in SAS": (lambda: sas(TABLE, rows=2 * 10**9), SWELLS),
    "millions of rows in SAS": (lambda: sas(TABLE, rows=10**7), "cut short"),
    "a shared text of Stata": (one_long_text_in_stata, SWELLS),
}  # fmt: skip


@pytest.mark.parametrize("form", BOMBS)
def test_a_bomb_is_refused_in_little_memory(write, monkeypatch, form):
    monkeypatch.setattr(statistical, "_BATCH_BYTES", 10**6)
    make, message = BOMBS[form]
    path = write(make())
    tracemalloc.start()
    try:
        refused(path, message)
        assert tracemalloc.get_traced_memory()[1] < 20 * 10**6
    finally:
        tracemalloc.stop()


def test_the_range_that_an_xls_claims_takes_no_room(write):
    size = struct.pack("<HHII", 0x200, 14, 0, 31)
    content = xls(ROWS)
    assert size in content
    vast = content.replace(size, size[:-4] + struct.pack("<I", 2**32 - 1))
    assert eranos.check(rents(), write(vast)).rows == 30


def test_a_zip_in_a_zip_is_judged_by_the_outer_ones_size(write, monkeypatch):
    monkeypatch.setattr(source, "SMALL_TABLE", 10**6)
    inner = zipped({"rents.csv": "900,50,Oslo,1\n" * 10**5}, method=0)
    refused(write(zipped({"inner.zip": inner})), SWELLS)


def test_an_archive_of_anything_but_text_is_held(write, monkeypatch):
    monkeypatch.setattr(source, "LARGEST_HELD", 1000)
    assert eranos.check(rents(), write(zipped({"rents.csv": CLEAN + " " * 2000}))).rows == 30
    refused(write(zipped({"rents.dta": stata(TABLE)})), "an archive of anything but text")

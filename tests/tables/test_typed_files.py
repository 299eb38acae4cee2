"""What a workbook or a Parquet file can hold, and text cannot."""

import io
import re
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eranos
from eranos import InputError, TableFile
from eranos.rawdata.load import read_whole
from eranos.tables import excel, parquet as parquet_reader, workbooks
from helpers import exact_total, flats, rents
from saving import edited, parquet, rows_of, workbook

TABLE = flats(30)
ROWS = rows_of(TABLE)


def texts(table, name):
    return read_whole(table, "It", required=[name], labels=[name])[name].cells.to_pylist()


@pytest.mark.parametrize("block", [excel._BLOCK_BYTES, 50])
@pytest.mark.parametrize("cell", ["#DIV/0!", "=B3*2", datetime(2020, 1, 31)])
def test_an_error_an_uncalculated_formula_or_a_date_is_not_silent(write, monkeypatch, cell, block):
    monkeypatch.setattr(excel, "_BLOCK_BYTES", block)
    report = eranos.check(rents(), write(workbook(ROWS, cells={"B20": cell})))
    assert report.columns["area"]["unreadable"] == 1
    assert str(cell)[:10] in report.warnings[0]


def test_a_last_row_of_errors_is_not_silent(write):
    report = eranos.check(rents(), write(workbook([*ROWS, ["#REF!"] * 4])))
    assert (report.rows, report.columns["rent"]["unreadable"]) == (31, 1)


def test_a_last_row_of_uncalculated_formulas_is_not_silent(write):
    report = eranos.check(rents(), write(workbook([*ROWS, ["=A2"] * 4])))
    assert (report.rows, report.columns["rent"]["unreadable"]) == (31, 1)


@pytest.mark.parametrize(
    ("stale", "result", "area"), [(0, 7, 7), (0, 0, 0), (1, 0, None), (1, 7, None)]
)
def test_a_formula_is_its_saved_result_unless_that_is_a_placeholder(write, stale, result, area):
    content = workbook([["area", "rent"], ["=C2", 1]])
    saved = b"</f><v>%d</v>" % result
    content = edited(content, lambda xml: re.sub(rb"</f><v(></v| ?/)>", saved, xml))
    flag = b'fullCalcOnLoad="%d"'
    content = edited(content, lambda xml: xml.replace(flag % 1, flag % stale), "xl/workbook.xml")
    column = read_whole(write(content), "It")["area"]
    expected = ([], {"=C2": 1}) if area is None else ([area], {})
    assert (column.present.tolist(), column.words) == expected


def test_a_cell_merged_down_is_refused_only_where_it_is_read(write):
    rows = [["id", "rent"], ["ann", 1], [None, 2], ["bo", 5], ["A note"]]
    path = write(workbook(rows, merged=["A2:A3"]))
    with pytest.raises(InputError, match="'id' in row 2 is merged"):
        texts(path, "id")
    assert eranos.check(rents(features={}), path).used == 3
    assert texts(write(workbook(rows, merged=["A5:B6"])), "rent") == ["1", "2", "5", ""]


def test_a_second_sheet_with_a_renamed_column_is_not_passed_over(write, cli):
    path = write(workbook(ROWS, [["rent", "area (m2)", "city", "lift"], *ROWS[1:9]]))
    with pytest.raises(InputError, match="2 sheets that could be the table.*--sheet"):
        eranos.check(rents(), path)
    with pytest.raises(InputError, match="no visible sheet '2024'. Give one of 'Sheet1'"):
        eranos.check(rents(), TableFile(path, sheet="2024"))
    rents().save(study := path.with_name("study.toml"))
    assert "Read 30 rows" in cli("check", study, path, "--sheet", "sheet1").out


def test_a_title_that_spells_the_only_column_is_refused(write):
    path = write(workbook([["rent"], [], ["id", "rent", "city"], [7, 900, "Oslo"]]))
    with pytest.raises(InputError, match="Line 1 .* a title above the header on line 3"):
        eranos.check(rents(features={}), path)


def test_an_index_that_no_longer_fits_its_rows_gives_no_ids(write):
    frame = pd.DataFrame({"rent": [1, 2, 3]}, index=pd.RangeIndex(10, 13, name="id"))
    pq.write_table(pa.Table.from_pandas(frame).slice(1), stream := io.BytesIO())
    with pytest.raises(InputError, match="'id' was pandas' index"):
        texts(write(stream.getvalue()), "id")
    assert list(read_whole(write(stream.getvalue()), "It")) == ["rent"]


def test_a_stored_number_has_no_say_in_the_decimal_mark(write):
    rows = [["area"], [1.234], ["1,234"], ["0,5"]]
    assert read_whole(write(workbook(rows)), "It")["area"].numbers.tolist() == [1.234, 1.234, 0.5]
    forced = TableFile(write(workbook(rows[:3])), decimal=".")
    assert read_whole(forced, "It")["area"].numbers.tolist() == [1.234, 1234]


def test_ids_are_as_the_sheet_shows_them(write):
    rows = [["id"], [7], ["007"], [123456789012345], [datetime(2020, 1, 31)]]
    assert texts(write(workbook(rows)), "id") == ["7", "007", "123456789012345", "2020-01-31"]


def test_a_sheet_without_a_header_needs_a_name_for_every_column(write):
    table = TableFile(write(workbook([[*row, "x"] for row in ROWS[1:]])), columns=ROWS[0])
    with pytest.raises(InputError, match="gives 4 names, and row 1 .* cells to the right"):
        eranos.check(rents(), table)


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 160, 2), pd.Index([*range(29), 2**60 + 1])])
def test_a_parquet_files_index_is_a_column(write, monkeypatch, index):
    monkeypatch.setattr(parquet_reader, "CHUNK_CELLS", 20)
    monkeypatch.setattr(parquet_reader, "_BATCH_ROWS", 3)
    table = write(parquet(TABLE.set_axis(index.rename("id")), index=None))
    assert texts(table, "id") == index.tolist()


def test_a_parquet_column_may_have_a_dot_in_its_name(write):
    table = write(parquet(pd.DataFrame({"Sepal.Length": [1.5], "Sepal": [2.5]})))
    assert read_whole(table, "It")["Sepal.Length"].numbers.tolist() == [1.5]


@pytest.mark.parametrize("content", [workbook(ROWS), parquet(TABLE)], ids=["xlsx", "Parquet"])
def test_many_chunks_read_as_one(write, monkeypatch, content):
    for reader in (workbooks, parquet_reader):
        monkeypatch.setattr(reader, "CHUNK_CELLS", 28)
    monkeypatch.setattr(parquet_reader, "_BATCH_ROWS", 3)
    total = exact_total(rents(), write(content))
    assert total.gram == pytest.approx(exact_total(rents(), TABLE).gram, rel=1e-12)

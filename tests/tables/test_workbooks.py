"""An .xls or .ods workbook is read as an .xlsx one is."""

import struct
from datetime import datetime

import pytest

import eranos
from eranos import InputError, TableFile
from helpers import flats, rents
from saving import edited, ods, rows_of, workbook, xls

TABLE = flats(30)
ROWS, NOTES = rows_of(TABLE), [["Source", "the land registry"]]
BOTH = pytest.mark.parametrize("save", [xls, ods])


@BOTH
def test_ordinary_ways_to_save(write, assert_clean, save):
    assert_clean(write(save(ROWS)))
    assert_clean(write(save(NOTES, [["Rents"], [], *([None, *row] for row in ROWS)], [])))
    assert_clean(write(save(ROWS, ROWS[:5], hidden=[2])))
    assert_clean(write(save(rows_of(TABLE.astype({"lift": bool, "area": str})))))
    assert_clean(TableFile(write(save(ROWS[1:])), columns=ROWS[0]))
    assert_clean(TableFile(write(save(ROWS[:5], ROWS)), sheet="sheet2"))


@BOTH
def test_cells_have_the_text_that_they_have_in_xlsx(cells, save):
    rows = [["id"], [7], ["007"], [0.1], [True], [datetime(2020, 1, 31)], ["#DIV/0!"]]
    assert cells(save(rows)) == cells(workbook(rows))


@BOTH
def test_two_fitting_sheets_and_a_cut_file_are_refused(assert_refused, save):
    assert_refused(save(ROWS, ROWS[:5]), "2 sheets that could be the table")
    content = save(ROWS)
    for size in range(50, len(content) * 2 // 3, 101):
        assert_refused(content[:size], "Save it again|cut short")


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ({"formula": "of:=1/0", "valuetype": "float", "value": 0, "shown": "#DIV/0!"}, "#DIV/0!"),
        ({"formula": "of:=[.A2]", "valuetype": "string", "shown": "Err:502"}, "Err:502"),
        ({"formula": "of:=[.A2]"}, "=[.A2]"),
        ({"formula": 'of:=""', "shown": ""}, ""),
        ({"formula": "of:=[.A2]", "valuetype": "float", "value": 5, "shown": "5"}, "5"),
    ],
)
def test_an_error_in_ods_is_neither_empty_nor_0(cells, cell, text):
    twice = cell | {"numbercolumnsrepeated": 2}
    assert cells(ods([["y", "a", "b"], [1, twice]])) == {"y": ["1"], "a": [text], "b": [text]}


def test_repeated_rows_of_ods_are_rows_and_its_empty_ones_take_no_room(cells):
    empty = b'<table:table-cell table:number-columns-repeated="16384"/>'
    rest = b'<table:table-row table:number-rows-repeated="1048000">%b</table:table-row>' % empty

    def change(xml):
        head, row, tail = xml.rpartition(b"<table:table-row")
        tail = tail.replace(b"</table:table>", rest + b"</table:table>")
        return head + row + b' table:number-rows-repeated="3"' + tail

    assert cells(edited(ods([["y"], [1], [2]]), change, "content.xml")) == {"y": list("1222")}


def test_a_cell_merged_down_is_refused(assert_refused):
    assert_refused(xls(ROWS, merged=[(1, 2, 2, 2)]), "'city' in row 2 is merged")
    spanning = {"valuetype": "string", "shown": "Oslo", "numberrowsspanned": 2}
    assert_refused(
        ods([ROWS[0], [9, 5, spanning, 1], [9, 5, None, 1]]), "'city' in row 2 is merged"
    )


def test_a_password_is_named(assert_refused):
    name = "Workbook\0".encode("utf-16-le").ljust(64, b"\0") + b"\x12"
    renamed = "EncryptedPackage\0".encode("utf-16-le").ljust(64, b"\0") + b"\x22"
    assert_refused(xls(ROWS).replace(name, renamed), "has a password")
    sealed = b"<manifest:encryption-data/>"
    assert_refused(edited(ods(ROWS), sealed.__add__, "META-INF/manifest.xml"), "has a password")


def test_an_xls_whose_sectors_run_in_a_circle_is_refused(write):
    """Sector 0 is the workbook's one short sector, and sector 1 says that it follows itself."""
    content = bytearray(xls(ROWS))
    table, root = 512 * (1 + content[76]), content.index("Root Entry".encode("utf-16-le"))
    struct.pack_into("<ii", content, table, -2, -2)
    struct.pack_into("<ii", content, 60, 1, 1)
    struct.pack_into("<ii", content, root + 116, 0, 64)
    struct.pack_into("<ii", content, root + 128 + 116, 0, 64)
    content[1024:1028] = bytes(4)
    with pytest.raises(InputError, match="in a circle"):
        eranos.check(rents(), write(bytes(content)))

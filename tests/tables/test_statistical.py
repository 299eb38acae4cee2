"""Files of Stata, SPSS and SAS."""

import struct
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import InputError
from eranos.tables import statistical
from eranos.tables.opening import open_table
from eranos.tables.source import Wanted
from helpers import flats, rents
from saving_statistical import sas, sas_transport, spss, stata, stata_with_tags

TABLE = flats(30)
SAVERS = {
    "Stata 14": stata,
    "Stata 13": lambda table: stata(table, version=117),
    "Stata 10": lambda table: stata(table, version=114),
    "big-endian Stata": lambda table: stata(table, byteorder=">", convert_strl=["city"]),
    "Stata with floats": lambda table: stata(table.astype({"area": "float32", "rent": "float32"})),
    "SPSS": spss,
    "SPSS with compressed rows": lambda table: spss(table, row_compress=True),
    "zsav": lambda table: spss(table, compress=True),
    "SAS": sas,
    "SAS transport 5": lambda table: sas_transport(table, file_format_version=5),
    "SAS transport 8": sas_transport,
}


@pytest.mark.parametrize("form", SAVERS)
def test_each_gives_the_clean_result_in_any_batches(write, assert_clean, monkeypatch, form):
    if form == "big-endian Stata":
        pytest.importorskip("pandas", "3", reason="earlier versions write it wrongly")
    monkeypatch.setattr(statistical._File, "try_apart", lambda _: None)
    gaps = TABLE.mask([[at % 5 == column for column in range(4)] for at in range(30)])
    for size in (statistical._BATCH_BYTES, 1000):
        monkeypatch.setattr(statistical, "_BATCH_BYTES", size)
        monkeypatch.setattr(statistical, "CHUNK_CELLS", size // 50)
        assert_clean(write(SAVERS[form](TABLE)))
        assert_clean(write(SAVERS[form](gaps)), gaps)


def test_the_tests_sas_writer_agrees_with_another_reader(write):
    read = pd.read_sas(write(sas(flats(300))), format="sas7bdat", encoding="utf-8")
    pd.testing.assert_frame_equal(read, flats(300), check_dtype=False)


def test_statas_missing_codes_are_missing_and_have_no_label(write, cells):
    content = stata_with_tags(
        pd.DataFrame({"sex": [1, "a", 2, "z", np.nan]}),
        missing_user_values={"sex": ["a", "z"]},
        variable_value_labels={"sex": {1: "male", 2: "female", "a": "refused"}},
    )
    assert [cell and int(cell) for cell in cells(content)["sex"]] == [1, None, 2, None, None]
    labels = open_table(write(content), Wanted(["SEX"])).value_labels
    assert labels == {"SEX": {"1": "male", "2": "female"}}


def test_spss_missing_values_and_ranges_are_missing_and_have_no_label(write, cells):
    content = spss(
        pd.DataFrame({"pain": [0.5, 97, 99, -1, 100], "arm": ["a", "x", "b", "", "a"]}),
        missing_ranges={"pain": [{"lo": 97, "hi": 99}, -1], "arm": ["x"]},
        variable_value_labels={"pain": {0.5: "mild", 98: "asleep"}, "arm": {"a": "A", "x": "?"}},
    )
    assert cells(content) == {
        "pain": ["0.5", None, None, None, "100"],
        "arm": ["a", None, "b", "", "a"],
    }
    labels = open_table(write(content), Wanted(["pain", "arm"])).value_labels
    assert labels == {"pain": {"0.5": "mild"}, "arm": {"a": "A"}}


def test_sas_special_missing_values_are_missing(cells):
    content = sas_transport(pd.DataFrame({"x": [np.nan, 2.0]}))
    assert cells(content.replace(b"." + bytes(7), b"R" + bytes(7))) == {"x": [None, "2"]}


def test_a_study_may_name_the_labels(write, assert_clean):
    assert_clean(write(stata(TABLE.astype({"city": "category"}))))


def test_an_id_keeps_all_its_digits_and_a_float_is_as_it_prints(cells):
    assert cells(sas(pd.DataFrame({"id": [7.0, 123456789012345.0, 0.25]})))["id"] == [
        "7", "123456789012345", "0.25",
    ]  # fmt: skip
    assert cells(stata(pd.DataFrame({"x": np.float32([0.1, 70.3])})))["x"] == ["0.1", "70.3"]


DAYS, SECONDS = 21945, 21945 * 86_400
GREGORIAN = (datetime(2020, 1, 31) - datetime(1582, 10, 14)).total_seconds()
DAY, MOMENT = "2020-01-31", "2020-01-31 09:30:00"


@pytest.mark.parametrize(
    ("save", "display", "stored", "text"),
    [
        (stata_with_tags, "%td", DAYS, DAY),
        (stata_with_tags, "%tdDD/NN/CCYY", DAYS, DAY),
        (stata_with_tags, "%tc", (SECONDS + 34_200) * 1000, MOMENT),
        (stata_with_tags, "%tm", 720, "720"),
        (stata_with_tags, "%td", 1e30, "#NUM!"),
        (spss, "EDATE10", GREGORIAN, DAY),
        (spss, "DATETIME20", GREGORIAN + 34_200, MOMENT),
        (sas_transport, "YYMMDD10.", DAYS, DAY),
        (sas_transport, "DATETIME20.", SECONDS, DAY),
        (sas_transport, "TIME8.", 34_200, "09:30:00"),
        (sas_transport, "BEST12.", DAYS, str(DAYS)),
    ],
)
def test_dates_come_as_from_a_workbook(cells, save, display, stored, text):
    content = save(pd.DataFrame({"t": [float(stored), np.nan]}), variable_format={"t": display})
    assert cells(content) == {"t": [text, None]}


def test_text_of_an_unstated_encoding_is_not_guessed(cells):
    content = sas_transport(pd.DataFrame({"city": ["Z?rich"]})).replace(b"Z?r", b"Z\xfcr")
    with pytest.raises(InputError, match="--encoding cp1252"):
        cells(content)
    assert cells(content, encoding="latin-1") == {"city": ["Zürich"]}


@pytest.mark.parametrize("form", SAVERS)
def test_a_cut_file_is_refused(write, monkeypatch, form):
    monkeypatch.setattr(statistical._File, "try_apart", lambda _: None)
    content = SAVERS[form](TABLE)
    # The last page of a .sas7bdat is mostly padding, which holds no row.
    end = len(content.rstrip(b"\0")) - 100
    for size in [*range(100, end, 97), len(content) // 160 * 80]:
        with pytest.raises(InputError, match="cut short"):
            eranos.check(rents(), write(content[:size]))


def test_a_label_on_which_the_library_crashes_is_refused(assert_refused):
    content = spss(TABLE, variable_value_labels={"lift": {0: "no", 1: "yes"}})
    attached = b"yes    " + struct.pack("<ii", 4, 1)
    at = content.index(attached) + len(attached)
    assert_refused(content[:at] + b"\x7f" + content[at + 1 :], "labels are garbled")


def test_a_transport_file_of_two_tables_is_refused(assert_refused):
    content = sas_transport(TABLE)
    assert_refused(content + content[240:], "holds 2 tables")


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (sas(TABLE)[:15] + b"\x63", "catalog of formats"),
        (b"**COMPRESSED** **COMPRESSED**", "proc cport"),
        (b"RDX3\nX\n", "R's own format"),
    ],
    ids=["catalog", "cport", "RData"],
)
def test_a_related_format_is_named(assert_refused, start, message):
    assert_refused(start + bytes(range(256)), message)

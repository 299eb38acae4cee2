"""Adding a row never changes how another row is read."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eranos import InputError, TableFile
from eranos.tables import quoting
from eranos.tables.cells import number
from eranos.tables.opening import open_table
from eranos.tables.source import Wanted
from helpers import encoded, plain_study, rents

ODD = ["", "NA", "nan", "inf", "1e999", "TRUE", "0x10", "1_0", "+1.5", "1.", ".5", " 2 ", "\ufeff7"]
NUMBERS = ["1", "12", "1.5", "1.234", '"1,234"', '"1,5"', '"1.234,5"', "1e1", "$3", "-0.25"]
CELLS = st.sampled_from([*ODD, *NUMBERS, *NUMBERS, "Oslo", "Zürich", '"', '"a\nb"', "\0", ";"])
ROWS = st.lists(CELLS, min_size=2, max_size=3)
STUDY = rents(
    target={"column": "y", "range": [-2000, 2000]},
    features={"x": {"range": [-2000, 2000]}, "city": {"levels": ["Oslo", "Zürich", 1]}},
)


def as_lists(table):
    rows = encoded(STUDY, table)
    return np.nan_to_num(np.vstack([rows.x, rows.y]), nan=99).T.tolist()


def assert_others_unchanged(before, after):
    assert before == after or any(before == after[:i] + after[i + 1 :] for i in range(len(after)))


@settings(max_examples=400)
@given(
    st.lists(ROWS, max_size=4),
    ROWS,
    st.integers(0, 4),
    st.sampled_from(",;"),
    st.sampled_from([1, 2**20]),
    st.sampled_from(["utf-8", "cp1252"]),
)
@example([["1", "1.234", "Oslo"]], ['"1,5"', "1"], 0, ",", 1, "utf-8")
@example([["1", "\uff11\uff0c\uff12\uff13\uff14", "1"]], ['"1,5"', "1"], 1, ",", 1, "utf-8")
@example([["1", "1", "Zürich"]], ["1", "1", "Zürich"], 1, ",", 1, "cp1252")
def test_in_a_file(tmp_path, monkeypatch, rows, extra, at, delimiter, block, encoding):
    monkeypatch.setattr(quoting, "BLOCK_CHARACTERS", block)
    header, *lines = (f"{delimiter.join(row)}\n".encode() for row in [["y", "x", "city"], *rows])
    added = f"{delimiter.join(extra)}\n".encode(encoding, "replace")
    (tmp_path / "before").write_bytes(b"".join([header, *lines]))
    (tmp_path / "after").write_bytes(b"".join([header, *lines[:at], added, *lines[at:]]))
    try:
        before, after = as_lists(tmp_path / "before"), as_lists(tmp_path / "after")
    except InputError:
        return
    assert_others_unchanged(before, after)


VALUES = st.sampled_from([1, 0, 2.5, 1e308, np.nan, np.inf, None, True, "1", "1.5", "Oslo", "x"])


@given(st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=5))
def test_in_a_frame_whose_dtypes_change(rows):
    before, after = (pd.DataFrame(part, columns=["y", "x", "city"]) for part in (rows[1:], rows))
    assert as_lists(after)[1:] == as_lists(before)


@pytest.mark.parametrize(
    ("ids", "extra", "dtype"),
    [
        ([10**17, 10**17 + 1], None, "category"),
        ([10**17, 10**17 + 1], None, "Int64"),
        (["2020-01-01", "2021-01-01"], "2020-01-01 09:30", "datetime64[s]"),
        ([b"\xe9", "\udce9"], 1.5, object),
    ],
)
def test_a_frames_cell_has_the_same_text_whatever_else_its_column_holds(ids, extra, dtype):
    def texts(values):
        frame = pd.DataFrame({"id": pd.Series(values, dtype=object).astype(dtype)})
        return next(open_table(frame, Wanted(["id"])).chunks(())).cells["id"].to_pylist()

    assert texts([*ids, extra])[:2] == texts(ids)
    assert len(set(texts(ids))) == 2


@settings(max_examples=300)
@given(st.text("0123456789.eE+-xdf_ \tinfa", max_size=7))
def test_the_fast_parsers_read_a_cell_as_the_careful_one_does(tmp_path, monkeypatch, text):
    # The first rows reach Arrow as text to cast, and the later ones as floats to parse.
    monkeypatch.setattr(quoting, "BLOCK_CHARACTERS", 1)
    (tmp_path / "t").write_text("y,x0\n" + f"0.5,{text}\n" * 4)
    read = encoded(plain_study(1), TableFile(tmp_path / "t", decimal=".")).x[1]
    assert read.tolist() == pytest.approx(
        [np.clip(number(text, ".") or 0, -50, 50)] * 4, abs=0, rel=0
    )

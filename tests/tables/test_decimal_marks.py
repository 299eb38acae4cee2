"""Typed fields may have commas where calculated ones have points."""

import pytest

from eranos import InputError, TableFile
from eranos.tables import delimited
from helpers import encoded, plain_study


def cells(table):
    return encoded(plain_study(2), table).x[1:].T.tolist()


@pytest.mark.parametrize("block", [1, 2**20])
@pytest.mark.parametrize("order", [1, -1])
def test_each_column_has_its_own_mark(write, monkeypatch, block, order):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    rows = ["1,4,7.5", "1,4,7.125", "1,4,2", '1,"4,5",7', '1,"0,125",7.25'][::order]
    expected = [[4, 7.5], [4, 7.125], [4, 2], [4.5, 7], [0.125, 7.25]][::order]
    assert cells(write("\n".join(["y,x0,x1", *rows]))) == expected


@pytest.mark.parametrize(
    ("text", "doubtful"),
    [
        ("y;x0;x1\n1;4,5;7.5\n1;4;7.125\n", "'7.125' in column 'x1'"),
        ('y,x0,x1\n1,"4,125",7.5\n1,"4,5",7\n', "'4,125' in column 'x0'"),
        ('y,x0,x1\n1,"4,5",7.125\n', "'7.125' in column 'x1'"),
    ],
)
def test_a_cell_that_either_mark_would_change_needs_its_columns_mark(write, text, doubtful):
    with pytest.raises(InputError, match=f"{doubtful} may be .*--mapping"):
        cells(write(text))
    mapping = {"columns": {"x0": {"decimal": ","}, "x1": {"decimal": "."}}}
    found = cells(TableFile(write(text), mapping=mapping))
    assert all(4 <= x0 < 5 and 7 <= x1 < 8 for x0, x1 in found)

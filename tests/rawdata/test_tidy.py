import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import utilities, vertical
from eranos.rawdata.gaps import missing_codes
from eranos.rawdata.load import read_whole
from eranos.rawdata.tidy import records
from eranos.vertical.join import holding
from helpers import flats, quietly

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "codes"),
    [
        ("x", [1, 2] * 40 + [7, 9, 9], (7, 9)),
        ("x", [1, 2, 3, 4, 5] * 20 + [8, 9, -1, -9, -9], (-9, -1, 8, 9)),
        ("x", [*range(18, 66)] * 3 + [98, 99, 99, 99, 99, 99, 99, 99, 99], (98, 99)),
        ("x", [*np.linspace(-5, 40, 90), -200, -200], (-200,)),
        ("x", [*np.linspace(0, 40, 90), 999.9], (999.9,)),
        ("BMI", [*np.linspace(18, 40, 90), 0, 0], (0,)),
        ("hours", [*np.linspace(18, 40, 90), 0, 0], ()),
        ("x", [-2, -1, 0, 1, 2] * 20, ()),
        ("x", [-1, 1] * 20, ()),
        ("x", [*range(-9, 30)] * 3, ()),
        ("x", [*range(100)] * 3, ()),
        ("x", [0] * 90 + [1] * 60 + [2] * 40 + [3] * 9 + [4, 4, 5, 9], ()),
        ("x", [1, 3, 9] * 20, ()),
        ("x", [199, 299, 499, 699, 999] * 9, ()),
        ("x", [*RNG.lognormal(4.5, 0.7, 500).round(), 999], ()),
    ],
)
def test_codes_are_told_from_values(name, values, codes):
    assert missing_codes(read_whole(pd.DataFrame({name: values}), "It")).get(name, ()) == codes


@pytest.mark.parametrize(
    "table",
    [
        flats(30).assign(city=["Total", "Partial"] * 15),
        flats(30).assign(city=["Good", "Average"] * 15),
        flats(30).assign(city=["Oslo"] * 29 + ["Hamar"]),
        flats(30).assign(area=["n.m.", *range(28), "broken"]),
        flats(30).assign(city=[*(f"Ann{at}" for at in range(29)), "Max"]),
        pd.concat([flats(29), flats(1)[["rent"]]]),
        pd.DataFrame({"kind": ["a", "b"] * 15 + ["c"]}),
        pd.DataFrame({"doubling": 2 ** np.arange(6), "y": [1, 0, 0, 1, 1, 0]}),
    ],
)
def test_unusual_records_are_no_strays(table):
    assert records(read_whole(table, "It")).kept.all()


def test_subtotals_are_strays():
    parts = [
        pd.concat([part, part[["rent", "area"]].sum().to_frame().T.assign(city="Total")])
        for _, part in flats(60).groupby("city")
    ]
    found = records(read_whole(table := pd.concat(parts), "It"))
    assert found.kept.tolist() == (table.city != "Total").tolist()


def soiled(table, path):
    """With a row of units, -200 for an empty area, a stop after a city, and an unlabeled total."""
    table = table.fillna({"area": -200}).astype(object)
    table.loc[table.index[5], "city"] += "."
    units = pd.DataFrame([{"rent": "kr", "area": "m2"}])
    total = pd.DataFrame([{"rent": table.rent.sum(), "lift": table.lift.sum()}])
    pd.concat([units, table, total])[table.columns].to_csv(path, index=False)
    return path


def gapped(rows):
    table = flats(rows)
    return table.assign(area=table.area.where(table.index % 10 > 0))


def test_a_pool_has_the_clean_rows_under_their_own_numbers(tmp_path):
    clean = utilities.pool({"a": gapped(60)}, target="rent")
    with pytest.warns(eranos.EranosWarning) as caught:
        found = utilities.pool({"a": soiled(gapped(60), tmp_path / "a.csv")}, target="rent")
    assert found.row_names == list(range(2, 62))
    np.testing.assert_allclose(found.rows.x, clean.rows.x)
    np.testing.assert_allclose(found.rows.y, clean.rows.y)
    said = " ".join(str(one.message) for one in caught)
    assert all(part in said for part in ("header (row 1", "totals (row 62", "-200 in 'area'"))
    later = gapped(60)[:2]
    np.testing.assert_allclose(found.encode(later.fillna(-200), "It"), clean.encode(later, "It"))


def test_columns_are_valued_as_in_the_clean_table(tmp_path):
    table = gapped(200).assign(id=range(200))
    owner = table[["id"]].assign(dear=table.rent > table.rent.median())

    def value(party):
        options = {"target": "dear", "id": "id", "method": "counts", "bins": 3}
        return quietly(vertical.value_columns, owner, {"a": party}, **options).values

    assert value(soiled(table, tmp_path / "a.csv")) == pytest.approx(value(table))


def test_a_table_for_private_counts_is_read_cell_by_cell():
    table = gapped(60).fillna(-200)
    assert holding(table, "It", None, None).columns["area"].present.min() == -200
    assert holding(table, "It", None, None, tidy=True).columns["area"].present.min() > 0

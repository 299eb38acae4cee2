"""Files that were once misread in silence now give the clean result, or stop before the charge."""

import io

import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import InputError, TableFile
from helpers import exact_total, flats, plain_study, quietly, rents
from saving import parquet, workbook


@pytest.fixture
def saved(tmp_path):
    def saved(table, **mapping):
        content = table.to_csv(index=False).encode() if isinstance(table, pd.DataFrame) else table
        (tmp_path / "table").write_bytes(content)
        return TableFile(tmp_path / "table", mapping=mapping or None)

    return saved


@pytest.fixture
def stopped(tmp_path):
    def stopped(study, table, message):
        ledger = eranos.Ledger(tmp_path / "ledger", budget=5)
        with pytest.raises(InputError, match=message):
            quietly(eranos.release, study, table, party="north", epsilon=5, ledger=ledger)
        assert ledger.spent == 0

    return stopped


def assert_same(study, table, clean):
    assert (exact_total(study, table).gram == exact_total(study, clean).gram).all()


@pytest.mark.parametrize(("code", "every"), [(-200, 25), (-1, 100), (999, 500), (9998, 100)])
def test_a_code_for_missing_stops_a_release_until_it_is_mapped(saved, stopped, code, every):
    table, clean = flats(500), flats(500)
    table.loc[::every, "area"], clean.loc[::every, "area"] = code, np.nan
    stopped(rents(), saved(table), rf"has {code} in .*\[columns.area\], put missing = \[{code}\]")
    assert_same(rents(), saved(table, columns={"area": {"missing": [code]}}), clean)
    meant = eranos.check(rents(), saved(table, columns={"area": {"codes": {str(code): code}}}))
    assert meant.columns["area"]["clipped"] == 500 // every
    assert not any("code for missing" in warning for warning in meant.warnings)


def test_a_code_is_known_under_a_transform_and_in_the_sites_units(saved, stopped):
    table = flats(500)
    table.loc[::50, "rent"] = -9
    stopped(rents(), saved(table, columns={"rent": {"factor": 0.9}}), r"missing = \[-9\]")


@pytest.mark.parametrize("seed", range(20))
def test_a_long_tail_is_no_code(seed):
    area = np.random.default_rng(seed).lognormal(4.2, 0.6, 1000).round()
    report = eranos.check(rents(), flats(1000).assign(area=area))
    assert report.columns["area"]["clipped"] > 10
    assert not any("code for missing" in warning for warning in report.warnings)


def test_a_category_in_another_coding_stops_a_release_until_it_is_mapped(saved, stopped):
    table = flats(500).assign(lift=flats(500).lift + 1)
    stopped(rents(), saved(table), "'lift' seems to be coded in another way .* no cell is '0'")
    assert_same(rents(), saved(table, columns={"lift": {"codes": {"1": 0, "2": 1}}}), flats(500))
    unknowns = flats(500).assign(lift=[0, 1, "?", "?"] * 125)
    assert not any("another way" in one for one in eranos.check(rents(), unknowns).warnings)


SUMS = {"rent": 4e5, "area": 21000.0, "lift": 150}
NAMED = flats(300).assign(name=[f"flat {row}" for row in range(300)])


@pytest.mark.parametrize(
    ("order", "total"),
    [
        (["name", "rent", "area", "city", "lift"], {"name": "TOTAL:"}),
        (["name", "rent", "area", "city", "lift"], {"name": "Mean"}),
        (["lift", "name", "rent", "area", "city"], {"name": "Grand Total"}),
        (["rent", "area", "lift", "city"], {"city": "Total"}),
        (["area", "rent", "lift", "city"], {"area": "Gesamt"}),
    ],
)
def test_a_row_of_totals_is_no_person(saved, order, total):
    table = pd.concat([NAMED, pd.DataFrame([SUMS | total])], ignore_index=True)[order]
    cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    for content in (table, workbook([order, *cells]), parquet(table.astype("string"))):
        assert_same(rents(), saved(content), NAMED)
    report = eranos.check(rents(), table)
    assert (report.used, report.left_out["totals"]) == (300, 1)
    assert report.warnings == ("Left out 1 row labeled as totals or averages.",)


def test_a_total_in_a_frames_index_is_no_person():
    table = flats(300)
    table.loc["Total"] = SUMS
    assert_same(rents(), table, flats(300))


def test_no_other_row_hides_a_total_in_parquet(saved):
    table = pd.concat([NAMED, pd.DataFrame([SUMS | {"name": "Total"}])], ignore_index=True)
    table.loc[0, "name"] = "long " * 1000
    assert_same(rents(), saved(parquet(table[["name", *flats(1)]])), NAMED)


def test_a_category_that_is_called_total_is_asked_about(saved, stopped):
    table = flats(300)
    table.insert(0, "renovation", ["Total", "Partial"] * 150)
    stopped(rents(), saved(table), "150 rows would be left out .* totals = false")
    assert_same(rents(), saved(table, totals=False), flats(300))
    features = {"renovation": {"levels": ["Total", "Partial"]}}
    assert eranos.check(rents(features=features), table).used == 300


def by_record(**privacy):
    terms = {"privacy": {"unit": "record_id", "max_rows": 3} | privacy}
    return eranos.Study.from_dict(plain_study(2).to_dict() | terms)


def records():
    """x0 is recorded at baseline, and x1 and y at each of three visits."""
    rng = np.random.default_rng(0)
    x0, x1 = rng.normal(size=200).round(1).repeat(3), rng.normal(size=600).round(1)
    return pd.DataFrame({"record_id": np.arange(200).repeat(3), "x0": x0, "x1": x1, "y": x0 + x1})


def exported(instrument="redcap_repeat_instrument"):
    baseline = records()[["record_id", "x0"]].drop_duplicates()
    visits = records().drop(columns="x0").assign(**{instrument: "visit"})
    return pd.concat([baseline, visits]).sort_values("record_id", kind="stable")


@pytest.mark.parametrize("instrument", ["redcap_repeat_instrument", "Repeat Instrument"])
def test_a_redcap_records_baseline_reaches_its_repeating_rows(saved, instrument):
    for table in (exported(instrument), saved(exported(instrument)[::-1])):
        assert_same(by_record(), table, records())
    report = eranos.check(by_record(), saved(exported(instrument)))
    assert report.columns["x0"]["missing"] == report.columns["x1"]["missing"] == 0
    assert report.warnings == ("Left out 200 rows without a usable target.",)


def test_a_baseline_stays_within_its_event_and_a_visits_gap_stays_missing():
    text = (
        "record_id,redcap_event_name,redcap_repeat_instrument,x0,x1,y\n"
        "1,first,,4,,\n1,first,visit,,7,1\n1,first,visit,,,1\n1,later,visit,,7,1\n2,first,visit,,7,1\n"
    )
    columns = eranos.check(by_record(), pd.read_csv(io.StringIO(text))).columns
    assert (columns["x0"]["missing"], columns["x0"]["mean"], columns["x1"]["missing"]) == (2, 4, 1)


def test_without_a_unit_no_row_takes_anothers_value_and_check_says_so(stopped):
    table = exported().rename(columns={"record_id": "entry"})
    found = eranos.check(plain_study(2), table).columns["x0"]
    assert (found["mean"], found["missing"]) == (None, 600)
    stopped(plain_study(2), table, "'x0' seems to be recorded on a row of its own.*with a unit")


@pytest.mark.parametrize("table", [exported("form"), records()], ids=["own row", "first visit"])
def test_a_value_recorded_once_for_each_person_is_asked_about(saved, stopped, table):
    table = table.assign(x0=table.x0.mask(table.record_id.duplicated()))
    stopped(by_record(), saved(table), r"per_person = true under \[columns.x0\]")
    assert_same(by_record(), saved(table, columns={"x0": {"per_person": True}}), records())
    truly = eranos.check(by_record(), saved(table, columns={"x0": {"per_person": False}}))
    assert not any("per_person" in warning for warning in truly.warnings)


@pytest.mark.parametrize("part", [0.1, 0.5, 0.8])
def test_cells_that_are_missing_by_chance_raise_no_question(part):
    table = records()
    table["x0"] = table.x0.mask(np.random.default_rng(0).random(600) < part)
    assert not any("per_person" in one for one in eranos.check(by_record(), table).warnings)


def test_check_describes_the_rows_that_count():
    table = flats(100)
    table.loc[:49, ["rent", "area", "city"]] = None, 190, "Atlantis"
    report = eranos.check(rents(), table)
    assert report.columns["area"]["mean"] == pytest.approx(table.area[50:].mean())
    assert sum(report.columns["lift"]["counts"].values()) == 50
    assert (report.columns["rent"]["missing"], report.columns["city"]["missing"]) == (50, 0)


def of_x(feature, **privacy):
    target = {"column": "y", "range": [0, 4]}
    terms = {"name": "s", "target": target, "features": {"x": feature}, "privacy": privacy}
    return eranos.Study.from_dict(terms)


def with_x(cells):
    return pd.DataFrame({"y": np.arange(len(cells)) % 4, "x": cells})


@pytest.mark.parametrize("cell", ["9,999", "9.999e+03", "$9999"])
def test_a_mappings_missing_number_is_missing_however_it_is_written(saved, cell):
    table = saved(with_x(["70.5", "80", cell]), columns={"x": {"missing": [9999]}})
    assert_same(of_x({"range": [0, 200]}), table, with_x([70.5, 80, None]))


@pytest.mark.parametrize(
    "feature", [{"range": [20, 140]}, {"range": [3, 5], "transform": "log"}], ids=["plain", "log"]
)
def test_a_blood_pressure_of_zero_stops_a_release(stopped, feature):
    stopped(of_x(feature), with_x([0] * 4 + [*range(24, 124)]), r"missing = \[0\]")


@pytest.mark.parametrize(
    ("feature", "cells"),
    [
        ({"range": [0, 20], "scale": 6}, [0, 10, 20] * 30 + [30] * 5 + [40] * 6),
        ({"range": [2, 6], "scale": 0.9}, [2, 3, 6] * 30 + [7] * 9 + [8]),
        ({"range": [1, 8]}, [0, 1, 2, 8] * 30),
        ({"range": [5, 12], "transform": "log"}, [0, 300, 9000, 80000] * 30),
    ],
    ids=["cigarettes", "children", "births", "income"],
)
def test_measurements_that_heap_outside_the_range_are_no_code(feature, cells):
    report = eranos.check(of_x(feature), with_x(cells))
    assert report.columns["x"]["clipped"]
    assert not any("code for missing" in warning for warning in report.warnings)


def test_the_studys_code_may_be_a_measurement_in_the_sites_units(saved, stopped):
    study, table = of_x({"range": [34, 42], "missing": [99, 999]}), with_x([95, 99, 999])
    units = {"factor": 5 / 9, "offset": -160 / 9}
    stopped(study, saved(table, columns={"x": units}), "99 as missing .* a measurement, 37.22")
    for said, missing in (({"codes": {"99": 99}}, 1), ({"missing": [99]}, 2)):
        report = eranos.check(study, saved(table, columns={"x": units | said}))
        assert report.columns["x"]["missing"] == missing


def test_a_key_that_cannot_act_is_refused(saved, stopped):
    table, study = with_x([1, 2]), of_x({"levels": [0, 1, 2]})
    stopped(study, saved(table, columns={"x": {"offset": -1}}), "Give its codes instead")
    stopped(study, saved(table, columns={"x": {"per_person": True}}), "with a unit")


def test_the_instances_of_a_repeating_event_share_nothing(saved):
    table = saved(
        b"record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,x,y\n"
        b"1,visit,,1,140,1\n1,visit,,2,,2\n"
    )
    study = of_x({"range": [0, 200]}, unit="record_id", max_rows=2)
    assert eranos.check(study, table).columns["x"]["missing"] == 1


def test_a_value_that_differs_within_people_is_not_sent_back_to_per_person(saved, stopped):
    rows = "".join(f"{one},1,\n{one},2,\n{one},,1\n" for one in range(20))
    table = saved(f"record_id,x,y\n{rows}".encode(), columns={"x": {"per_person": True}})
    stopped(of_x({"range": [0, 4]}, unit="record_id"), table, "a person's rows disagree")


def test_a_code_for_one_value_label_leaves_the_other_labels(tmp_path):
    labels = {"x": {1: "male", 2: "female", 3: "diverse"}}
    with_x([1, 2, 3]).to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    table = TableFile(tmp_path / "t.dta", mapping={"columns": {"x": {"codes": {"diverse": "x"}}}})
    assert_same(of_x({"levels": ["male", "female", "x"]}), table, with_x(["male", "female", "x"]))


@pytest.mark.parametrize(
    ("start", "used"),
    [
        ("7,Suma", 2), ("7,Hip Total", 2), ("7,Total (cemented)", 2), ("Max,", 2), ("SD,", 2),
        (",North Total", 1), (",Sum", 1), ("7,Total (n = 7)", 1), ("All patients,", 1),
        ("Totals for 2020,", 1), ("Std. Dev.,", 1),
    ],
)  # fmt: skip
def test_a_name_or_an_operation_is_no_total(saved, start, used):
    table = saved(f"number,name,x,y\n1,Ann,1,1\n{start},2,2\n".encode())
    assert eranos.check(of_x({"range": [0, 4]}), table).used == used

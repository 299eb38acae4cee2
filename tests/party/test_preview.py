"""A preview says what the release then does, and charges nothing."""

import numpy as np
import pytest

import eranos
from eranos import BudgetError, InputError
from eranos.party.preview import without_noised
from helpers import flats, patients, quietly, rents, wards


@pytest.fixture
def ledger(tmp_path):
    return eranos.Ledger(tmp_path / "north.ledger", budget=9, defer=True)


def test_it_has_all_that_the_file_will_but_the_noised_numbers(ledger):
    features = wards().to_dict()["features"] | {"weight": {"range": [0, 9], "optional": True}}
    study, table, interim = wards(features=features, describe={}), patients(900), None
    corrected = table.assign(smoker=np.where(table.index < 5, 0, table.smoker))
    for rows, options in [
        (table, {"epsilon": 2}),
        (table, {}),
        (corrected, {"epsilon": 1, "replace": True}),
    ]:
        options |= {"party": "north", "ledger": ledger, "interim": None if options else interim}
        before = ledger.spent
        found = eranos.preview_release(study, rows, **options)
        assert (ledger.spent, ledger.path.exists()) == (before, bool(before))
        made = quietly(eranos.release, study, rows, **options)
        assert found.contents == without_noised(made)
        assert (found.spent, found.repeat) == (pytest.approx(ledger.spent, rel=1e-3), False)
        assert quietly(eranos.preview_release, study, rows, **options).repeat
        interim = interim or quietly(eranos.settle, study, [made]).interim


def test_what_it_shows_of_the_file_rests_on_no_row(ledger):
    tables = flats(300), flats(900, seed=1)
    first, second = (
        eranos.preview_release(rents(), one, party="a", epsilon=1, ledger=ledger) for one in tables
    )
    assert first.contents == second.contents
    assert (first.rows, first.numbers) == (300, 1 + 6 * 7 / 2)


def test_its_doubts_are_those_that_stop_the_release(ledger):
    table = flats(40).assign(patient_id=[1, 2] * 20)
    options = {"party": "north", "epsilon": 0.05, "ledger": ledger}
    doubts = eranos.preview_release(rents(), table, **options).doubts
    with pytest.raises(InputError) as stopped:
        quietly(eranos.release, rents(), table, **options)
    assert len(doubts) == 2
    assert str(stopped.value).startswith(" ".join(doubts))
    with pytest.raises(BudgetError):
        eranos.preview_release(rents(), table, **options | {"epsilon": 9.5})


def test_a_histogram_has_each_cell_that_counts_once():
    table = flats(6).assign(area=[-5, 0, 100, 200, 250, None])
    table.loc[6] = None, 100, "Oslo", 1
    found = eranos.check(rents(), table).columns["area"]["histogram"]
    assert (found["below"], found["above"], found["low"], found["high"]) == (1, 1, 0, 200)
    assert np.repeat(range(24), found["counts"]).tolist() == [0, 12, 23]

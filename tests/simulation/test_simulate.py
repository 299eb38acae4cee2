import json
import math
import tomllib

import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import EranosWarning, InputError
from eranos.simulation.demo import households, study_text
from eranos.simulation.parties import split
from helpers import encoded, flats, rents

PARTIES = {"site 2": flats(900, 1), "site 10": flats(30, 2)}


def simulate(data=PARTIES, study=None, **options):
    return eranos.simulate(
        study or rents(), data, **{"epsilon": 2, "repeats": 3, "rng": 0} | options
    )


def survey(epsilon):
    study = eranos.Study.from_dict(tomllib.loads(study_text().decode()))
    return simulate(households(), study, by="party", epsilon=epsilon, repeats=100, level=None)


def faults_of(result):
    parties = result.to_dataframe().sort_values("rows")
    tests = {
        "near the pooled fit": result.shared["r2"] >= 0.95 * result.pooled["r2"],
        "the smallest gain": (parties.gain[:3] > 0.01).all(),
        "none loses much": parties.gain.min() > -0.01,
    }
    return {name for name, passed in tests.items() if not passed}


@pytest.mark.slow
def test_the_survey_at_epsilon_2():
    assert faults_of(survey(2)) == set()


@pytest.mark.slow
def test_the_survey_fails_the_same_test_under_overwhelming_noise():
    result = survey(0.001)
    assert faults_of(result) == {"near the pooled fit", "the smallest gain"}
    assert result.to_dataframe().gain.max() < 0.002, "a worthless reward must gain nothing"
    assert "join" not in set(result.to_dataframe().verdict)


def test_a_column_a_mapping_and_arrays_give_one_result():
    expected = simulate().to_dict()
    stacked = pd.concat([PARTIES[name].assign(Site=name) for name in reversed(PARTIES)])
    arrays = {name: (t.drop(columns="rent").to_numpy(), t.rent) for name, t in PARTIES.items()}
    assert simulate(stacked, by="site").to_dict() == simulate(arrays).to_dict() == expected
    assert simulate(epsilon=pd.Series(2, list(PARTIES))).to_dict() == expected
    assert simulate(rng=1).total != expected["total"]
    assert simulate(rng=np.random.RandomState(0)).total != expected["total"]
    assert (expected["privacy"], expected["parties"][0]["train_rows"]) == ("simulated", 630)


def test_a_partys_value_follows_its_own_epsilon_and_its_error_alone_does_not():
    low, high, exact = (
        simulate(epsilon={None: 2, "site 2": e}).parties[0] for e in (0.05, 5, math.inf)
    )
    assert low["value"] + 1 < high["value"] == pytest.approx(exact["value"], rel=0.2)
    assert low["error_alone"] == high["error_alone"] == pytest.approx(0.3**2, rel=0.2)


def test_parties_too_small_to_test_have_no_error(tmp_path):
    result = simulate({**PARTIES, "none": flats(0), "one": flats(1)})
    assert [party["error_alone"] is None for party in result.parties] == [False, False, True, True]
    result.save(tmp_path)
    assert json.loads((tmp_path / "simulation.json").read_text()) == result.to_dict()
    assert len(pd.read_csv(tmp_path / "repeats.csv")) == 12
    assert simulate({"none": flats(0)}).shared == {"r2": None}


def test_a_persons_rows_stay_on_one_side():
    study = rents(privacy={"unit": "tenant"})
    rows = encoded(study, flats(100).assign(tenant=np.arange(100) % 20))
    training, test = split(rows, True, np.random.default_rng(0))
    assert (len(training), len(test)) == (70, 30)
    assert not set(training.person) & set(test.person)


def test_rows_without_a_party_are_reported():
    with pytest.warns(EranosWarning, match="Left out 2 rows"):
        result = simulate(
            flats(50).assign(site=["North", "north", "B"] * 16 + ["", None]), by="site"
        )
    assert result.to_dataframe().rows.to_dict() == {"B": 16, "North": 32}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "above 0"),
        ({"epsilon": {"site 2": 1}}, "No epsilon is given for 'site 10'"),
        ({"epsilon": {None: 1, "site 3": 1}}, "given for 'site 3'"),
        ({"repeats": 0}, "repeats is 0"),
        ({"rng": -1}, "seed is -1"),
        ({"data": flats(50)}, "by="),
        ({"data": flats(50), "parties": [40, 40]}, "need 80 rows, and the table has 50"),
        ({"data": flats(50), "parties": 2, "shift": "rooms"}, "Cannot shift 'rooms'"),
        ({"data": flats(50), "parties": 2, "skew": 0}, "skew is 0"),
        ({"skew": 1}, "Give --parties"),
        ({"rho": []}, "0 settings"),
        ({"rho": [0.2, 0.2]}, "lists 0.2 twice"),
        ({"rho": [0, 2]}, "rho is 2"),
        ({"control": "blur"}, "control is 'blur'"),
        ({"misbehave": {"site 2": "lying"}}, "no behavior 'lying'"),
        ({"misbehave": {"site 2": "noisy-labels:2"}}, "from 0 to 1"),
        ({"misbehave": {"site 3": "honest"}}, "given for 'site 3'"),
        ({"utility": lambda evidence, prior: 1}, "must return a Game"),
        ({"valuation": lambda game: [1]}, "each of 2 players"),
        ({"mechanism": lambda *given: given[0]}, "must return a pair"),
        ({"executor": 4}, "executor is a int"),
        ({"data": flats(50), "by": "area"}, "too few rows for each party"),
        ({"data": {"a": flats(50).drop(columns="area")}}, "table of 'a' has no column 'area'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options)

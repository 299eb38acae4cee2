import csv
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import eranos
from helpers import quietly

DOWNLOADED = [
    "Variable / Field Name", "Form Name", "Field Type", "Field Label",
    "Choices, Calculations, OR Slider Labels", "Field Note",
    "Text Validation Type OR Show Slider Number", "Text Validation Min", "Text Validation Max",
    "Identifier?",
]  # fmt: skip
FROM_THE_API = [
    "field_name", "form_name", "field_type", "field_label", "select_choices_or_calculations",
    "field_note", "text_validation_type_or_show_slider_number", "text_validation_min",
    "text_validation_max", "identifier",
]  # fmt: skip
FIELDS = [
    ("pid", "intake", "text", "Record ID"),
    ("surname", "intake", "text", "Surname", "", "", "", "", "", "y"),
    ("born", "intake", "text", "Born", "", "", "date_ymd"),
    ("intro", "intake", "descriptive", "Please answer"),
    ("sex", "intake", "radio", "<b>Sex</b> at birth", "1, Male | 2, Female | 99, Unknown"),
    ("ward", "intake", "dropdown", "Ward", "a, East, upstairs | b, West"),
    ("smokes", "intake", "yesno", "Smokes?"),
    ("drugs", "intake", "checkbox", "Drugs", "1, Aspirin | B-2, Statin"),
    ("kg", "intake", "text", "Weight\n[target]", "", "999 = unknown", "number", "30,5", "200"),
    ("crp", "intake", "text", "CRP", "", "If unknown, enter 999", "number", "0", "999"),
    ("bmi", "intake", "calc", "BMI", "[kg]/3"),
    ("heavy", "intake", "calc", "Heavy", "if([kg] > 100, 1, 0)"),
    ("remarks", "intake", "notes", "Remarks"),
    ("pain", "visit", "slider", "Pain", "none | worst"),
    ("better", "visit", "truefalse", "I feel better"),
    ("days", "end", "text", "Days", "", "", "integer", "0", "400"),
    ("falls", "end", "text", "Falls", "", "", "integer", "0", "10"),
    ("state", "end", "radio", "State", "1, Dead | 2, Alive"),
]
BASELINE = ["sex", "ward", "smokes", "drugs___1", "drugs___b_2", "kg", "heavy"]


def dictionary(folder, header=DOWNLOADED):
    with (folder / "dictionary.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([header, *(f + ("",) * (10 - len(f)) for f in FIELDS)])
    return folder / "dictionary.csv"


def export(people=40, repeating=True):
    """Each record has a row of intake, and then two visits."""
    rng, rows = np.random.default_rng(0), []
    for pid in range(1, people + 1):
        kg = int(rng.integers(50, 130))
        first = {name: int(rng.integers(2)) for name in BASELINE}
        first |= {"sex": pid % 2 + 1, "ward": "ab"[pid % 3 > 0], "kg": kg, "heavy": int(kg > 100)}
        for visit in (None, 1, 2):
            own = {"pain": int(rng.integers(100)), "visit_complete": 2} if visit else first
            place = {"redcap_repeat_instrument": visit and "visit", "redcap_repeat_instance": visit}
            event = {"redcap_event_name": f"month_{visit or 0}_arm_1"}
            rows.append({"pid": pid, **(place if repeating else event), **own})
    return pd.DataFrame(rows, dtype=object)


@pytest.mark.parametrize("header", [DOWNLOADED, FROM_THE_API])
def test_a_dictionary_gives_each_field_its_kind(tmp_path, header):
    with pytest.warns(eranos.EranosWarning) as caught:
        study = eranos.draft_study(dictionary(tmp_path, header), target="better")
    said = " ".join(str(one.message) for one in caught)
    assert {name: one.levels or one.range for name, one in study.features.items()} == {
        "sex": (1, 2), "ward": ("a", "b"), "smokes": (0, 1), "drugs___1": (0, 1),
        "drugs___b_2": (0, 1), "kg": (30.5, 200), "heavy": (0, 1), "pain": (0, 100),
        "days": (0, 400), "falls": (0, 10), "state": (1, 2),
    }  # fmt: skip
    assert (study.features["sex"].missing, study.features["kg"].missing) == ((99,), (999,))
    assert (study.target.positive, study.privacy.unit) == ((1,), "pid")
    assert "not private" not in said
    assert all(repr(name) in said for name in ("surname", "born", "intro", "crp", "bmi", "remarks"))


def test_a_number_without_limits_says_what_to_write(cli, tmp_path):
    path = tmp_path / "s.toml"
    printed = cli("init", dictionary(tmp_path), "--target", "pain", "-o", path, "--json")
    assert "privacy" not in json.loads(printed.out)
    text = path.read_text("utf-8")
    assert "private" not in text + printed.err
    assert "[1 = Male; 2 = Female; 99 = Unknown]" in text
    filled = re.sub(r"(?m)^# (\[features|range|missing)", r"\1", text)
    path.write_text(filled.replace("[LOW, HIGH]", "[0, 60]"), "utf-8")
    features = eranos.Study.load(path).features
    assert (features["bmi"].range, features["crp"].missing) == ((0, 60), (999,))

    words = ("init", dictionary(tmp_path), "--target", "bmi", "-o", tmp_path / "b.toml")
    assert "Give --range bmi=LOW,HIGH" in " ".join(cli(*words, status=2).err.split())
    cli(*words, "--range", "bmi=10,60")
    assert eranos.Study.load(tmp_path / "b.toml").target.range == (10, 60)


def test_a_raw_export_and_a_labelled_one_read_alike(tmp_path):
    options = {"target": "pain", "features": ["intake"], "output": tmp_path / "s.toml"}
    study = quietly(eranos.draft_study, dictionary(tmp_path), **options)
    raw = eranos.check(study, table := export())
    assert (raw.used, list(study.features)) == (40, BASELINE)
    assert not any(raw.columns[name]["missing"] for name in BASELINE)
    boxes = {0: "Unchecked", 1: "Checked"}
    labels = {"sex": {1: "Male", 2: "Female"}, "ward": {"a": "East, upstairs", "b": "West"}}
    labels |= {"smokes": {0: "No", 1: "Yes"}, "drugs___1": boxes, "drugs___b_2": boxes}
    header = [
        "Record ID", "Repeat Instrument", "Repeat Instance", "Sex at birth", "Ward", "Smokes?",
        "Drugs (choice=Aspirin)", "Drugs (choice=Statin)", "Weight [target]", "Heavy", "Pain",
        "Complete?",
    ]  # fmt: skip
    table = table.assign(**{name: table[name].map(one) for name, one in labels.items()})
    table.to_csv(tmp_path / "labels.csv", header=header, index=False)
    file = eranos.TableFile(tmp_path / "labels.csv", mapping=tmp_path / "s.mapping.toml")
    assert eranos.check(study, file).columns == raw.columns


def test_events_and_counts_from_a_dictionary(tmp_path):
    def target(**options):
        return quietly(eranos.draft_study, dictionary(tmp_path), **options).target

    time = target(target="days", event="state")
    assert (time.positive, time.negative, time.breaks) == ((1,), (2,), (0, 100, 200, 300, 400))
    count = target(target="falls", exposure="days")
    assert (count.type, count.range, count.max_exposure) == ("count", (0, 10), 400)
    assert target(target="state").positive == (1,)
    assert target(target="sex", positive="female").positive == (2,)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "drugs"}, "Name one of its choices: 'drugs___1'"),
        ({"target": "born", "event": "state"}, "days between two dates"),
        ({"target": "pid"}, "is the record id"),
        ({"target": "pian"}, "Is 'pain' meant"),
        ({"target": "crp", "count": True}, "--range crp=0,HIGH"),
    ],
)
def test_targets_that_a_dictionary_cannot_give(tmp_path, options, words):
    with pytest.raises(eranos.InputError, match=words):
        eranos.draft_study(dictionary(tmp_path), **options)


def test_a_mapping_is_never_written_over(tmp_path):
    (tmp_path / "s.mapping.toml").write_text("mine")
    with pytest.raises(eranos.InputError, match="may hold your edits"):
        eranos.draft_study(dictionary(tmp_path), target="pain", output=tmp_path / "s.toml")
    assert not (tmp_path / "s.toml").exists()


@pytest.mark.parametrize("repeating", [True, False])
def test_a_draft_from_an_export_keeps_the_baseline_and_drops_the_bookkeeping(tmp_path, repeating):
    export(repeating=repeating).to_csv(table := tmp_path / "export.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        study = eranos.draft_study(table, target="pain", output=tmp_path / "s.toml")
    assert list(study.features) == BASELINE
    assert (study.privacy.unit, study.privacy.max_rows) == ("pid", 2)
    mapping = None if repeating else tmp_path / "s.mapping.toml"
    report = eranos.check(study, eranos.TableFile(table, mapping=mapping))
    assert (report.used, report.columns["kg"]["missing"]) == (80, 0)

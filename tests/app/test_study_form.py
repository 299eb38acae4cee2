"""The mediator writes a study in a form, from a file or by hand."""

import re
from pathlib import Path

import numpy as np
import pytest

import eranos
from app.forms_shown import errors, send, shown
from helpers import patients, wards

STUDIES = sorted((Path(__file__).parents[2] / "protocols/studies").glob("*.toml"))
DICTIONARY = b"""field_name,form_name,field_type,field_label,select_choices_or_calculations,\
text_validation_type_or_show_slider_number,text_validation_min,text_validation_max,identifier
pid,intake,text,Record,,,,,
kg,intake,text,Weight,,number,30,200,
bmi,intake,calc,BMI,[kg]/3,,,,
state,intake,radio,State,"1, Dead | 2, Alive",,,,
"""


def stored():
    (path,) = Path("mediator").glob("*/study.toml")
    return eranos.Study.load(path)


def opened(visitor, study):
    study.save("given.toml")
    visitor.post("/mediate", existing=Path("given.toml"))


def from_file(visitor, content):
    visitor.post("/mediate", title="new")
    visitor.post("/mediator/new/example", table=("example.csv", content))


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_a_save_changes_only_what_was_changed(visitor, path):
    visitor.post("/mediate", existing=path)
    assert "is saved" in send(visitor, "study")
    assert visitor.download(f"{visitor.path}.toml") == path.read_bytes()
    send(visitor, "study", {"name": "other"})
    assert stored().to_dict() == eranos.Study.load(path).to_dict() | {"name": "other"}


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("number", {"low": "0", "high": "9,5"}),
        ("binary", {"positive": "yes; 1", "negative": "no"}),
        ("class", {"levels": "a; b; c"}),
        ("count", {"high": "20", "rate": "0.1", "exposure": "years", "max_exposure": "5"}),
        ("survival", {"event": "e", "positive": "1", "negative": "0", "breaks": "0; 9",
                      "rate": "0.1"}),
    ],
)  # fmt: skip
def test_each_kind_of_outcome_by_hand(visitor, kind, keys):
    visitor.post("/mediate", title="new")
    visitor.post("/mediator/new/by-hand")
    typed = {"target-name": "y", "target-kind": kind, "0-name": "x", "0-low": "0", "0-high": "1"}
    send(visitor, "study", typed)
    assert errors(visitor)
    assert {*errors(visitor)} <= {f"target-{key}" for key in keys}
    assert "is saved" in send(visitor, "study", {f"target-{k}": one for k, one in keys.items()})
    assert (stored().target.type, [*stored().features]) == (kind, ["x"])
    assert ("need the command line" in visitor.text) == (kind == "class")


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("name", ""), ("target-name", ""), ("0-low", "abc"), ("0-high", "-5"), ("0-center", "500"),
        ("0-scale", "0"), ("1-name", "AGE"), ("1-levels", "0"), ("1-proportions", "0.5"),
        ("max_rows", "1.5"), ("rho", "2"), ("equal_part", "7"), ("target-negative", "yes"),
    ],
)  # fmt: skip
def test_an_error_is_beside_its_field_and_keeps_what_was_typed(visitor, field, text):
    opened(visitor, wards())
    before = shown(visitor, "study")
    send(visitor, "study", {field: text})
    assert [*errors(visitor)] == [field]
    assert shown(visitor, "study") == before | {field: text}
    send(visitor, "undo")
    assert shown(visitor, "study") == before


def test_a_column_that_is_left_out_takes_its_terms_along(visitor):
    visitor.post("/mediate", existing=STUDIES[0].with_name("returns.toml"))
    send(visitor, "study", {"0-kind": "out"})
    assert [*errors(visitor)] == ["by"]
    send(visitor, "study", {"by": ""})
    assert ([*stored().features], stored().model.terms) == (["age", "priors"], ())


def test_more_columns_keep_what_was_typed(visitor):
    opened(visitor, wards(features={f"x{at}": {"range": [0, 1]} for at in range(60)}))
    typed = shown(visitor, "study") | {"0-high": "2"}
    visitor.post(visitor.path.replace("study", "more-columns"), typed)
    send(visitor, "study", {"66-name": "last", "66-low": "1", "66-high": "3"})
    assert (len(stored().features), stored().features["x0"].range) == (61, (0, 2))


def test_a_draft_speaks_of_fields_and_can_be_made_again(visitor):
    from_file(visitor, DICTIONARY)
    send(visitor, "draft", {"target": "bmi", "kind": "number"})
    assert [*errors(visitor)] == ["high"]
    assert "--" not in visitor.text
    send(visitor, "draft", {"target": "state", "kind": "binary"})
    assert "'bmi'" in visitor.text
    assert not re.search(r"--\w|max_rows", visitor.text.partition("The command for")[0])
    send(visitor, "start-again")
    send(visitor, "draft", {"target": "bmi", "kind": "number", "low": "10", "high": "60"})
    assert stored().target.range == (10, 60)


def test_several_cells_can_mean_the_event(visitor):
    from_file(visitor, patients(400).assign(grade=np.arange(400) % 4).to_csv(index=False).encode())
    send(visitor, "draft", {"target": "age"}, tick=["These rows"])
    assert [*errors(visitor)] == ["positive"]
    send(visitor, "draft", {"target": "grade", "positive": "7"})
    assert [*errors(visitor)] == ["positive"]
    send(visitor, "draft", {"positive": "2; 3"})
    assert stored().target.positive == (2, 3)

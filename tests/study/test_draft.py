import numpy as np
import pytest

import eranos
from eranos import EranosWarning, InputError
from helpers import flats, quietly


def test_a_draft_reads_its_own_example_without_complaint(tmp_path):
    table = flats(200).assign(
        tenant_id=range(200),
        note=[f"note {index}" for index in range(200)],
        country="NO",
        floor=["?" if index % 10 == 0 else index % 9 for index in range(200)],
        dose=np.linspace(1e-6, 9e-6, 200),
    )
    table.loc[0, "city"] = "OSLO"
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    with pytest.warns(EranosWarning) as caught:
        study = eranos.draft_study(tmp_path / "t.csv", target="rent")
    said = " ".join(str(warning.message) for warning in caught)
    assert "voids the privacy guarantee" in said
    assert all(f"{name!r} is left out" in said for name in ("tenant_id", "note", "country"))
    assert list(study.features) == ["area", "city", "lift", "floor", "dose"]
    assert study.features["city"].levels == ("Oslo", "São Paulo", "Zürich")
    assert study.features["lift"].levels == (0, 1)
    assert study.features["floor"].missing == study.target.missing == ("?",)
    assert study.features["area"].center == pytest.approx(table.area.mean(), abs=1)
    report = eranos.check(study, tmp_path / "t.csv")
    assert report.warnings == ()
    assert not any(column["clipped"] for column in report.columns.values())


@pytest.mark.parametrize(
    ("table", "target", "message"),
    [
        (flats(50), "city", "must be a number"),
        (flats(50), "price", "no column 'price'"),
        (flats(1), "rent", "that varies"),
        (flats(0), "rent", "no rows"),
    ],
)
def test_examples_that_cannot_be_drafted_from(table, target, message):
    with pytest.raises(InputError, match=message):
        quietly(eranos.draft_study, table, target=target)

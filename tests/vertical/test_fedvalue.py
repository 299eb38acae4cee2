import numpy as np
import pandas as pd
import pytest

import eranos
from eranos import EranosWarning, InputError, vertical
from eranos.messages.vertical import CountedRun
from eranos.vertical import fedvalue
from vertical.customers import ALL, OWN, PARTIES, STORED, Y, release, sent


def test_the_protocols_counts_are_the_pooled_counts(tmp_path):
    parties = PARTIES | {"shop": PARTIES["shop"][500:]}
    fedvalue.new_key().save(tmp_path / "key")
    key = fedvalue.CountingKey.load(tmp_path / "key")
    messages = [fedvalue.HashedIds.from_bytes(one.to_bytes()) for one in sent(key, parties)]
    counts = fedvalue.Counts.from_bytes(fedvalue.count(messages).to_bytes())
    pooled = ALL.assign(y=Y, age=pd.cut(parties["shop"].age, 5)).dropna().value_counts()
    found = fedvalue._checked(key, counts, np.full(4, 4000))[1]
    assert sorted(found) == sorted(pooled[pooled > 0])
    with pytest.warns(EranosWarning, match="Only 3,500 of 4,000"):
        values = fedvalue.value(key, counts, OWN, labels=Y)
    assert values.values == pytest.approx(vertical.cmi(parties, Y, OWN, estimator="counts").values)


def test_the_server_sees_no_id_no_cell_and_no_secret():
    key, other = fedvalue.new_key(), fedvalue.new_key()
    content = b"".join(one.to_bytes() for one in sent(key))
    assert not any(word.encode() in content for word in ("person-", "basic", key.secret))
    assert b'"age"' not in content
    assert key.secret not in repr(key)
    first, second = sent(key)[0].runs
    assert len(np.intersect1d(first.hashes, sent(key)[1].runs[0].hashes)) == len(first.hashes)
    assert not len(np.intersect1d(first.hashes, second.hashes))
    assert not len(np.intersect1d(first.hashes, sent(other)[0].runs[0].hashes))


@pytest.mark.parametrize("fault", ["one", "a person", "double", "no decoys", "a run"])
def test_a_server_that_alters_counts_is_caught(fault):
    key = fedvalue.new_key()
    counts = fedvalue.count(sent(key))
    assert "passed the check" in repr(fedvalue.value(key, counts, OWN, labels=Y))
    first, second = counts.runs
    change = {"one": 1, "a person": fedvalue._Disguise(key, 0).copies}.get(fault, 0)
    altered = first.counts * {"double": 2, "no decoys": 0}.get(fault, 1)
    altered[0] += change
    runs = (CountedRun(cells=first.cells, counts=altered), second)[: 1 + (fault != "a run")]
    with pytest.raises(InputError, match="fail the check"):
        fedvalue.value(key, counts.model_copy(update={"runs": runs}), OWN, labels=Y)


def test_mixed_up_messages_are_refused():
    key = fedvalue.new_key()
    with pytest.raises(InputError, match="'shop' did not use the label owner's key"):
        fedvalue.count([sent(fedvalue.new_key())[0], *sent(key)[1:]])
    with pytest.raises(InputError, match="one from the label owner"):
        fedvalue.count(sent(key)[:2])
    with pytest.raises(InputError, match="not made from this key"):
        fedvalue.value(key, fedvalue.count(sent(key)), labels=Y)
    strangers = sent(key, {"shop": PARTIES["shop"].reset_index(drop=True)})
    with pytest.raises(InputError, match="No id is in every"):
        fedvalue.value(key, fedvalue.count(strangers), OWN, labels=Y)


def test_messages_stored_in_format_1_still_work(tmp_path):
    key = fedvalue.CountingKey.load(STORED / "key.json")
    y = pd.Series([0, 1] * 20)
    messages = [fedvalue.HashedIds.load(STORED / f"{name}.json") for name in ("bank", "shop")]
    assert messages[1] == fedvalue.encode(key, y, party="shop")
    counts = fedvalue.Counts.load(STORED / "counts.json")
    assert fedvalue.count(messages) == counts
    assert fedvalue.value(key, counts, labels=y)["shop"] == pytest.approx(np.log(2))
    (tmp_path / "l").write_bytes((STORED / "columns.sqlite").read_bytes())
    with pytest.raises(InputError, match="from another table"):
        release(np.ones((40, 2)), eranos.Ledger(tmp_path / "l"))
    with pytest.warns(EranosWarning, match="made before"):
        again = release(np.ones((40, 1)), eranos.Ledger(tmp_path / "l"), yes=True)
    assert again == vertical.EmbeddingRelease.load(STORED / "embeddings.json")
    with pytest.raises(InputError, match="base64 that fills it"):
        fedvalue.Counts.from_bytes(counts.to_bytes().replace(b'"base64": "', b'"base64": "AAAA'))


def test_bins_that_hide_a_column_are_reported():
    with pytest.warns(EranosWarning, match="fit none of its bins"):
        fedvalue.encode(fedvalue.new_key(), ALL, party="p", bins={"plan": ["gold", "silver"]})
    with pytest.raises(InputError, match="names no column"):
        fedvalue.encode(fedvalue.new_key(), ALL, party="p", bins={})
    mistyped = ALL[["age"]].assign(age=[9123, *ALL.age[1:]])
    with pytest.warns(EranosWarning) as caught:
        vertical.cmi({"shop": mistyped}, Y, estimator="counts")
    assert "to 9123, and one bin holds 100%" in str(caught[0].message)

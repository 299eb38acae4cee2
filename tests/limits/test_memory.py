"""A small file that unpacks to a vast one, or a vast damaged one, is refused in little memory."""

import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eranos
from eranos import InputError, Reward, Study
from eranos.messages import base
from eranos.messages.statement import Statement
from eranos.messages.vertical import EmbeddingRelease
from eranos.tables import parquet, source
from saving import with_shared_text

STUDY = Study.from_dict(
    {
        "name": "s",
        "target": {"column": "y", "range": [0, 1]},
        "features": {"x": {"levels": ["a", "b"]}},
    }
)
ROWS, LONG = 3000, np.random.default_rng(0).bytes(25_000).hex()
DELTA = {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}


def repeated(value, kind, rows=ROWS):
    return pa.chunked_array([pa.array([value] * 100, kind)] * (rows // 100))


SWELLING = {
    "a dictionary": lambda: (repeated(LONG, pa.string()), {}),
    "a category": lambda: (pa.DictionaryArray.from_arrays([0] * ROWS, [LONG]), {}),
    "after short cells": lambda: (
        pa.chunked_array([["a"] * 5000, *repeated(LONG, pa.string()).chunks]),
        {"row_group_size": 5000},
    ),
    "bytes": lambda: (repeated(LONG.encode(), pa.large_binary()), {}),
    "shared prefixes": lambda: (repeated(LONG, pa.string()), DELTA),
    "a fixed width": lambda: (repeated(LONG.encode(), pa.binary(len(LONG))), {}),
    "lists": lambda: (repeated([LONG], pa.list_(pa.string())), {}),
    "records": lambda: (repeated({"a": LONG}, pa.struct({"a": pa.string()})), {}),
}


@pytest.mark.parametrize("form", SWELLING)
def test_parquet_is_refused_before_its_repeats_are_unpacked(form, tmp_path, monkeypatch):
    cells, options = SWELLING[form]()
    pq.write_table(pa.table({"y": np.zeros(len(cells)), "x": cells}), tmp_path / "t", **options)
    monkeypatch.setattr(source, "SMALL_TABLE", 10**6)
    monkeypatch.setattr(source, "MOST_SWELLING", 20)
    held, before, unpack = [0], pa.total_allocated_bytes(), parquet._cells

    def watched(cells):
        cells = unpack(cells)
        held.append(pa.total_allocated_bytes() - before)
        return cells

    monkeypatch.setattr(parquet, "_cells", watched)
    with pytest.raises(InputError, match="unpacks to more than|holds a list or a record"):
        eranos.check(STUDY, tmp_path / "t")
    # One batch of the usual length would take 100 MB.
    assert max(held) < 40 * 10**6


@pytest.mark.parametrize("options", [{}, DELTA], ids=["dictionary", "delta"])
def test_one_long_cell_is_no_reason_to_refuse(options, tmp_path):
    table = pa.table({"y": np.zeros(ROWS), "x": [LONG, *["a"] * (ROWS - 1)], "z": [[1]] * ROWS})
    pq.write_table(table, tmp_path / "t", row_group_size=700, **options)
    assert eranos.check(STUDY, tmp_path / "t").rows == ROWS


def test_a_workbook_is_refused_before_its_shared_text_is_copied(tmp_path):
    (tmp_path / "few").write_bytes(with_shared_text(LONG[:30_000], 30))
    assert eranos.check(STUDY, tmp_path / "few").rows == 30
    (tmp_path / "many").write_bytes(with_shared_text(LONG[:30_000], ROWS))
    with pytest.raises(InputError, match="unpacks to more than"):
        eranos.check(STUDY, tmp_path / "many")


SIZE = 20 * 10**6
DAMAGED = {
    "cut short": lambda: b'{"a": [' + b"0.1234567890123456,\n" * (SIZE // 20),
    "zeroed": lambda: b'{"a": "' + bytes(SIZE) + b'"}',
    "not text": lambda: b'{"a": "' + b"\xff" * SIZE + b'"}',
    "padded": lambda: b'{"a": "' + b"x" * SIZE + b'"}',
}


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        # A long text may be a large network's weights.
        *((Reward, damage) for damage in DAMAGED if damage != "padded"),
        (Statement, "padded"),
        (EmbeddingRelease, "zeroed"),
    ],
)
def test_a_large_damaged_message_is_refused_unheld(message, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_MOST_TEXT", SIZE // 2)
    (tmp_path / "file").write_bytes(DAMAGED[damage]())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="cut short, damaged"):
            message.load(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < SIZE / 3
    finally:
        tracemalloc.stop()


def test_a_reward_larger_than_any_valid_one_is_refused_unread(tmp_path):
    with (tmp_path / "reward").open("wb") as stream:
        stream.truncate(Reward._largest + 1)
    with pytest.raises(InputError, match="limit of 400 MB for a reward"):
        Reward.load(tmp_path)
    longest = json.dumps({"draws": [[-1.2345678901234567e-100] * 1000]}, indent=4)
    assert len(longest) / 1000 * eranos.study.limits.MOST_DRAWN < Reward._largest


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_whole_message_passes_the_look(settlement, encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_SMALL_FILE", 0)
    monkeypatch.setattr(base, "_BLOCK", 101)
    reward = settlement.rewards["north"]
    text = json.dumps(json.loads(reward.to_bytes()), indent="\t", ensure_ascii=False)
    (tmp_path / "reward").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert Reward.load(tmp_path) == reward


def test_a_message_that_does_not_fit_in_memory_says_so(monkeypatch):
    def exhausted(_):
        raise MemoryError

    monkeypatch.setattr(base.json, "loads", exhausted)
    with pytest.raises(InputError, match="does not fit in the memory"):
        Reward.from_bytes(b"{}")

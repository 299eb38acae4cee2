"""Pick the table, see how it is read, and map its names, codes and units to the study's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from werkzeug.wrappers import Response

import eranos
from eranos.app import wording
from eranos.app.forms import Done, FieldErrors, Form, submit, typed_number
from eranos.app.pages import blueprint, page
from eranos.app.party.folder import Party
from eranos.display.progress import READING, tell
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import read_bytes, write_bytes
from eranos.study.codes import NumberCode
from eranos.study.terms import Study
from eranos.tables.cells import Scalar, distinct, label, loose
from eranos.tables.header import name_key
from eranos.tables.mapping import SiteMapping
from eranos.tables.opening import open_table
from eranos.tables.source import Wanted

pages = blueprint("table", Party)
# Of one category's different cells, so many get a choice of what they mean.
_MOST_CELLS = 40
_ANSWERS = {"": None, "yes": True, "no": False}


@pages.get("/table")
def table(folder: Party) -> str:
    mapping = SiteMapping.of(folder.mapping or {})
    notes, study = folder.notes, folder.study
    columns = [_column(folder, mapping, *one) for one in wording.columns(study)]
    totals = {answer: text for text, answer in _ANSWERS.items()}[mapping.totals]
    return page(
        folder, "table", file=folder.file_in("data"), check=folder.checked, columns=columns,
        header=notes.get("header", []), dialect=notes.get("dialect", {}), totals=totals,
    )  # fmt: skip


@pages.post("/table")
def pick(folder: Party) -> Response:
    def work(form: Form) -> Done:
        if form.files.get("table") or not folder.file_in("data"):
            folder.keep(form.file("table"), "data")
        for path in form.files.get("mapping", ()):
            SiteMapping.of(path)
            write_bytes(folder.mapping_file, read_bytes(path))
        folder.note(dialect=form.dialect, **{"typed map_columns": None})
        read_table(folder)
        return Done(forget=True)

    return submit(folder, "table", "Reading your table", work)


@pages.post("/mapping")
def map_columns(folder: Party) -> Response:
    def work(form: Form) -> Done:
        keys = SiteMapping.of(folder.mapping or {}).model_dump(by_alias=True, exclude_defaults=True)
        names = [name for name, _, _ in wording.columns(folder.study)]
        # Those of other studies stay.
        ours = set(map(name_key, names))
        rules = {n: one for n, one in keys.get("columns", {}).items() if name_key(n) not in ours}
        for at, name in enumerate(names):
            rules[name] = _rule(form, at, name, _levels(folder.study, name))
        keys = _given({"totals": _ANSWERS.get(form.text("totals")), "columns": _given(rules)})
        SiteMapping.of(keys)
        write_bytes(folder.mapping_file, tomlkit.dumps(keys).encode())
        folder.note(**{"typed map_columns": None})
        read_table(folder)
        return Done("Your mapping is saved. It stays on this computer.")

    rows = folder.notes.get("check", {}).get("rows", 0)
    return submit(folder, "table", "Reading your table", work, rows=rows)


def read_table(folder: Party) -> None:
    """What the mapping's form needs is kept first, since the check may refuse the table."""
    folder.note(header=None, cells=None)
    plain, mapping = replace(folder.table, mapping=None), SiteMapping.of(folder.mapping or {})
    names = [name for name, _, _ in wording.columns(folder.study)]
    own = {name: mapping.column(name).name or name for name in names}
    # The header is the line with one of the study's columns, or else the first that could be one.
    try:
        header = open_table(plain, Wanted([], list(own.values()))).header
    except InputError:
        header = open_table(plain, Wanted([], others=True)).header
    folder.note(header=[one for one in header if one.strip()])
    with suppress(InputError):
        categories = {own[name] for name in names if _levels(folder.study, name)}
        found = _cells(plain, sorted(categories)) if categories else {}
        folder.note(cells={name: found[own[name]] for name in names if own[name] in found})
    optional = {name for name, one in folder.study.features.items() if one.optional}
    present = set(map(name_key, header))
    if absent := [n for n in names if n not in optional and name_key(own[n]) not in present]:
        raise InputError(
            f"{Path(plain.path).name} has no column {quoted(absent)}. Choose your own column for "
            "each, under “Your names, codes and units” below. If your names are not listed there, "
            "open “If the file is not read right”: the file may have no header, or another sheet."
        )
    folder.note(check=eranos.check(folder.study, folder.table).to_dict() | {"stamp": folder.stamp})


def _cells(table: eranos.TableFile, columns: list[str]) -> dict[str, dict[str, str]]:
    """Each column's different cells, with any value labels."""
    source, done = open_table(table, Wanted([], columns)), 0
    found = {name: set[str]() for name in source.columns}
    for chunk in source.chunks(()):
        tell(READING, done := done + chunk.rows)
        for name, seen in found.items():
            if len(seen) < _MOST_CELLS:
                seen.update(distinct(chunk.cells[name])[0][:_MOST_CELLS])
    return {
        name: {text: source.value_labels.get(name, {}).get(text, "") for text in sorted(seen)}
        for name, seen in found.items()
    }


def _levels(study: Study, name: str) -> tuple[Scalar, ...]:
    target = study.target
    if name in study.features:
        return study.features[name].levels or ()
    return target.cells if name == (target.event or target.column) else ()


def _column(
    folder: Party, mapping: SiteMapping, name: str, part: str, holds: str
) -> dict[str, Any]:
    """One of the study's columns, as the form and the plots show it."""
    rule, levels, notes = mapping.column(name), _levels(folder.study, name), folder.notes
    own = (one for one in notes.get("header", ()) if name_key(one) == name_key(rule.name or name))
    meanings = {label(cell): f"={label(means)}" for cell, means in rule.codes.items()}
    meanings |= dict.fromkeys(map(label, rule.missing), "missing")
    cells = dict.fromkeys(meanings, "") | notes.get("cells", {}).get(name, {})
    declared = folder.study.features.get(name, folder.study.target)
    return {
        "name": name, "part": part, "holds": holds, "own": next(own, ""), "rule": rule,
        # A column of the study's own name is read unless another is chosen.
        "named": name_key(name) in map(name_key, notes.get("header", ())),
        "levels": list(map(label, levels)), "transform": declared.transform,
        "limits": NumberCode.of(name, declared).limits if declared.range else None,
        "cells": [
            (cell, words, meanings.get(cell, ""), _unmapped(cell, words, levels))
            for cell, words in sorted(cells.items())
        ],
        "factor": "" if rule.factor == 1 else label(rule.factor),
        "offset": label(rule.offset) if rule.offset else "",
        "missing": "; ".join(map(label, rule.missing)),
        "codes": "; ".join(f"{label(cell)} = {label(new)}" for cell, new in rule.codes.items()),
        "per_person": {answer: text for text, answer in _ANSWERS.items()}[rule.per_person],
    }  # fmt: skip


def _unmapped(cell: str, words: str, levels: tuple[Scalar, ...]) -> str:
    """What a cell counts as, if nothing is said of it."""
    keys = {loose(level): label(level) for level in levels}
    found = {keys[loose(text)] for text in (cell, words) if text and loose(text) in keys}
    if len(found) == 1:
        return f"{found.pop()}, as it is"
    return "Choose one" if cell else "Missing"


def _rule(form: Form, at: int, name: str, levels: tuple[Scalar, ...]) -> dict[str, Any]:
    own = form.text(f"from-{at}")
    rule: dict[str, Any] = {
        "from": own if name_key(own) != name_key(name) else None,
        "per_person": _ANSWERS.get(form.text(f"per-person-{at}")),
    }
    if levels:
        answers, means = dict(_answers(form, at)), {f"={label(one)}": one for one in levels}
        rule["codes"] = {cell: means[one] for cell, one in answers.items() if one in means}
        rule["missing"] = [cell for cell, one in answers.items() if one == "missing"]
        return _given(rule)
    factor, offset = form.maybe_number(f"factor-{at}"), form.maybe_number(f"offset-{at}")
    if factor == 0:
        raise FieldErrors({f"factor-{at}": "A factor of 0 would make every cell the same."})
    rule |= {"factor": None if factor == 1 else factor, "offset": offset or None}
    rule |= {"missing": _parts(form.text(f"missing-{at}")), "decimal": form.text(f"decimal-{at}")}
    pairs = [one.rpartition("=") for one in _parts(form.text(f"codes-{at}"))]
    try:
        rule["codes"] = {_needed(cell): typed_number(new.strip()) for cell, _, new in pairs}
    except ValueError:
        raise FieldErrors({f"codes-{at}": "Give pairs such as <5 = 2.5; >90 = 90."}) from None
    return _given(rule)


def _answers(form: Form, at: int) -> Iterator[tuple[str, str]]:
    for key, cell in form.typed.items():
        if key.startswith(f"cell-{at}-"):
            yield cell, form.typed.get(key.replace("cell", "means"), "")


def _needed(text: str) -> str:
    if not text.strip():
        raise ValueError
    return text.strip()


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(";") if part.strip()]


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: one for key, one in keys.items() if one not in (None, "", [], {})}

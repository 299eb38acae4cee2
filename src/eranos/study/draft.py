"""Draft a study from public example rows."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from eranos.arrays import Floats, Ints
from eranos.display.text import counted, quoted
from eranos.errors import InputError, warn
from eranos.rawdata.load import (
    MISSING_SPELLINGS,
    Column,
    free_text,
    looks_like_identifier,
    serial,
    whole,
)
from eranos.records import name_problem
from eranos.study.draft_events import drafted_count, drafted_survival, outcome_columns, restates
from eranos.study.terms import MOST_ROWS, Study
from eranos.tables.cells import ABSENT, Numbering, Scalar
from eranos.tables.header import names_a_person
from eranos.tables.opening import open_table
from eranos.tables.source import Table, Wanted

_NOT_PRIVATE = (
    "This draft is not private: its ranges, levels, centers and scales come from the example rows, "
    "and every party will read them. If those rows are private, the draft voids the privacy "
    "guarantee: replace each figure with a public one."
)
# One person with very many rows must not set everyone's noise.
_PEOPLE_KEPT_WHOLE = 0.9
_CENSORED = re.compile(r"[<>≤≥]=?\s*[-+.,]*\d")


def draft_study(
    example: Table,
    *,
    target: str,
    name: str = "study",
    event: str | None = None,
    positive: Scalar | None = None,
    entry: str | None = None,
    count: bool = False,
    exposure: str | None = None,
) -> Study:
    """Guess a study's columns from example rows, for a person to edit. This is not private.

    Identifiers, free text and constant columns are left out, with a warning. If people have several
    rows, their id becomes the privacy unit.

    Args:
        example: A table that is public or made up, since the ranges, levels, centers and scales
            are taken from it.
        target: The column to predict: a number, or a column with two levels.
        name: The study's name.
        event: The status column, which makes the target a time to an event.
        positive: The status that means an event. It is needed unless that is plainly 1 or yes.
        entry: The column of times at which people come under observation.
        count: Whether the target counts events. An `exposure` implies it.
        exposure: The column with each count's time at risk.

    >>> import pandas as pd, warnings
    >>> example = pd.DataFrame({"rent": [700, 950, 950, 1400], "lift": ["no", "no", "yes", "yes"]})
    >>> with warnings.catch_warnings(action="ignore"):
    ...     study = draft_study(example, target="rent")
    >>> study.target.range, study.features["lift"].levels
    ((500.0, 1600.0), ('no', 'yes'))
    """
    named = outcome_columns(target, event, positive, entry, count, exposure)
    source = open_table(example, Wanted(named, others=True))
    examples = whole(source)
    parts = {column: examples.pop(column) for column in named}
    outcome = parts[target]
    if not len(outcome):
        raise InputError(f"{source.name} has no rows to draft from. Add some, made up if need be.")
    kinds = outcome.kinds
    if kinds < 2 or (kinds > 2 and not outcome.numeric):
        raise InputError(
            f"The target {target!r} must be a number that varies or have two levels, and the "
            f"example holds {quoted(outcome.labels, limit=5) or 'no values'}. Choose another "
            "column, add rows, or recode it as yes and no."
        )
    missing = _missing_spellings([*parts.values(), *examples.values()])
    features, numbers, notes = {}, {}, [_NOT_PRIVATE]
    if event or count or exposure:
        declared, note = (
            drafted_survival(parts, target, event, positive, entry)
            if event
            else drafted_count(parts, target, exposure)
        )
        declared["missing"] = missing
        notes.append(note)
    elif kinds == 2:
        declared = _binary(outcome, missing)
        notes.append(
            f"The target is drafted as binary, with {quoted(declared['positive'])} as the event. "
            "Swap positive and negative if that is the wrong way round."
        )
    else:
        declared, numbers[target] = _number(outcome, missing), outcome
    people = {n: _rows_by_person(cells) for n, cells in examples.items() if _is_person(n, cells)}
    privacy, about_people = _privacy(people, len(outcome))
    for column, cells in examples.items():
        if column == privacy.get("unit"):
            continue
        if reason := _unusable(column, cells) or (len(parts) > 1 and restates(cells, parts)):
            notes.append(f"Column {column!r} is left out: {reason}.")
        elif cells.numeric and cells.kinds > 2:
            features[column], numbers[column] = _number(cells, missing), cells
        else:
            features[column] = _category(cells, missing)
    notes += _about_tails(numbers)
    kept = {column: examples[column] for column in features}
    if serials := [column for column, cells in kept.items() if serial(cells)]:
        notes.append(
            f"These are whole numbers that all differ: {quoted(serials)}. Remove any that is an "
            "identifier."
        )
    notes += [*_about_words({target: outcome, **kept}, missing), *about_people]
    terms = {
        "name": name,
        "target": {"column": target, **declared},
        "features": features,
        "privacy": privacy,
    }
    study = Study.from_dict(terms)
    warn(notes)
    return study


def _unusable(name: str, cells: Column) -> str | None:
    if problem := name_problem(name):
        return f"its name {problem}"
    if cells.kinds < 2:
        return "it does not vary"
    if _is_person(name, cells):
        return "it looks like an identifier of people"
    if looks_like_identifier(name, cells):
        return "it looks like an identifier. If it names a person, make it the [privacy] unit"
    return free_text(cells)


def _is_person(name: str, cells: Column) -> bool:
    """A `patient` of yes and no is a category, and a fraction is no id."""
    if name_problem(name) or not names_a_person(name) or len(cells.labels) < 2:
        return False
    if looks_like_identifier(name, cells):
        return True
    return cells.kinds > 2 and not (cells.numeric and (cells.present % 1).any())


def _rows_by_person(cells: Column) -> Ints:
    """By exact id, as a release counts them."""
    people = Numbering().read(cells.cells)
    return np.bincount(people[people != ABSENT])


def _privacy(people: dict[str, Ints], rows: int) -> tuple[dict[str, Any], list[str]]:
    """The [privacy] terms, and what to say of them. The unit is the id that joins the most rows."""
    if not people:
        return {}, []
    unit = max(people, key=lambda name: int((people[name] - 1).sum()))
    counts = people[unit]
    if counts.max() == 1:
        # Nothing shows what max_rows should be, and a unit makes every party bring the column.
        return {}, [
            f"No value of {quoted(people)} repeats in the example, so the draft protects each row. "
            "If a person can have several rows at any party, set unit and max_rows under [privacy] "
            "before anyone releases."
        ]
    most = min(int(np.quantile(counts, _PEOPLE_KEPT_WHOLE, method="inverted_cdf")), MOST_ROWS)
    notes = [
        f"Column {unit!r} looks like a person's id, with up to {counts.max():,} rows each, so it "
        f"is the [privacy] unit, and every party needs it. With max_rows = {most}, "
        f"{int(np.minimum(counts, most).sum()):,} of the example's {rows:,} rows count; the noise "
        "grows in proportion to max_rows. If it identifies no person, remove both."
    ]
    if nameless := rows - int(counts.sum()):
        notes.append(f"{counted(nameless, 'row')} with no {unit!r} would be left out.")
    if others := [name for name in people if name != unit and people[name].max() > 1]:
        notes.append(f"Values of {quoted(others)} repeat too. Check which one is the person.")
    return {"unit": unit, "max_rows": most}, notes


def _missing_spellings(columns: list[Column]) -> list[str]:
    """Pooled over the numeric columns, since another party may have its gaps in other ones."""
    words = sum((cells.words for cells in columns if cells.numeric), Counter[str]())
    gaps = [word for word, _ in words.most_common() if not _CENSORED.match(word)]
    return sorted(gaps[:MISSING_SPELLINGS])


def _about_tails(numbers: dict[str, Column]) -> Iterator[str]:
    if skewed := [column for column, cells in numbers.items() if _long_tailed(cells.present)]:
        yield f"These have long tails, and may fit better with a transform: {quoted(skewed)}."


def _about_words(columns: dict[str, Column], missing: list[str]) -> Iterator[str]:
    if missing:
        yield (
            f"The draft lists {quoted(missing)} as missing in every column of numbers, so no one "
            "will be warned of such cells. Remove any that means something else."
        )
    for name, cells in columns.items():
        if cells.numeric and (beyond := list(filter(_CENSORED.match, cells.words))):
            yield (
                f"Column {name!r} has values beyond a limit, such as {quoted(beyond, limit=3)}, "
                "which would count as missing. Agree on a number for every party to put in their "
                "place, such as the limit."
            )


def _number(cells: Column, missing: list[str]) -> dict[str, Any]:
    """Round figures. The range is widened, since other rows will reach further."""
    values = cells.present
    scale = float(f"{values.std():.2g}")
    digits = -math.floor(math.log10(scale))
    low, high = values.min() - scale / 2, values.max() + scale / 2
    low = max(low, 0) if values.min() >= 0 else low
    step = 10.0**-digits
    figures = (math.floor(low / step) * step, math.ceil(high / step) * step, values.mean())
    low, high, center = (round(float(figure), digits + 1) for figure in figures)
    return {"range": [low, high], "center": center, "scale": scale, "missing": missing}


def _category(cells: Column, missing: list[str]) -> dict[str, Any]:
    levels: list[Scalar]
    if cells.numeric:
        levels = [int(v) if v.is_integer() else v for v in np.unique(cells.present).tolist()]
        return {"levels": levels, "missing": missing}
    return {"levels": cells.levels}


def _binary(cells: Column, missing: list[str]) -> dict[str, Any]:
    """The event is the level that sorts last, as 1, true and yes do."""
    category = _category(cells, missing)
    negative, positive = category.pop("levels")
    return {"type": "binary", "positive": [positive], "negative": [negative], **category}


def _long_tailed(values: Floats) -> bool:
    return abs(float(np.mean(((values - values.mean()) / values.std()) ** 3))) > 2

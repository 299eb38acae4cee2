"""Draft a study from public example rows."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from eranos.arrays import Floats
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.study.findings import warn
from eranos.study.records import name_problem
from eranos.study.terms import Study
from eranos.tables.cells import Scalar, loose, missing_keys
from eranos.tables.levels import distinct
from eranos.tables.names import name_key
from eranos.tables.numbers import NumberReader
from eranos.tables.opening import open_table
from eranos.tables.source import Chunk, Source, Table, Wanted

NOT_PRIVATE = (
    "This draft is not private: its ranges, levels, centers and scales come from the example rows, "
    "and every party will read them. If those rows are private, the draft voids the privacy "
    "guarantee: replace each figure with a public one."
)
_MOST_LEVELS = 60
_MOST_MISSING_SPELLINGS = 3
_IDENTIFIER = re.compile(r"(.* )?(id|identifier|index)|unnamed: \d+")


@dataclass(frozen=True)
class _Example:
    """One column's cells as labels and, where they are numbers, as numbers."""

    labels: Counter[str]
    numbers: Floats
    words: Counter[str]

    @property
    def numeric(self) -> bool:
        """A few spellings such as "?" among numbers are taken for missing cells."""
        few = len(self.words) <= _MOST_MISSING_SPELLINGS and len(self.labels) > 3 * len(self.words)
        return len(self.numbers) > 0 and (few or len(self.numbers) > 20 * self.words.total())


def draft_study(example: Table, *, target: str, name: str = "study") -> Study:
    """Guess a study's columns from example rows, for a person to edit. This is not private.

    Ranges, levels, centers and scales are taken from `example`, so it must be public or made up.
    Identifiers, free text and constant columns are left out, with a warning.
    """
    examples = _examples(open_table(example, Wanted([target], others=True)))
    outcome = examples.pop(target)
    kinds = _kinds(outcome)
    if kinds < 2 or (kinds > 2 and not outcome.numeric):
        raise InputError(
            f"The target {target!r} must be a number that varies or have two levels, and the "
            f"example holds {quoted(outcome.labels, limit=5) or 'no values'}. Choose another "
            "column, add rows, or recode it as yes and no."
        )
    missing = _missing_spellings([outcome, *examples.values()])
    features, numbers, notes = {}, {}, [NOT_PRIVATE]
    if kinds == 2:
        declared = _binary(outcome, missing)
        notes.append(
            f"The target is drafted as binary, with {quoted(declared['positive'])} as the event. "
            "Swap positive and negative if that is the wrong way round."
        )
    else:
        declared, numbers[target] = _number(outcome, missing), outcome
    for column, cells in examples.items():
        if reason := _unusable(column, cells):
            notes.append(f"Column {column!r} is left out: {reason}.")
        elif cells.numeric and len(np.unique(cells.numbers)) > 2:
            features[column], numbers[column] = _number(cells, missing), cells
        else:
            features[column] = _category(cells, missing)
    if skewed := [column for column, cells in numbers.items() if _long_tailed(cells.numbers)]:
        notes.append(
            f"These have long tails, and may fit better with a transform: {quoted(skewed)}."
        )
    terms = {
        "name": name,
        "target": {"column": target, **declared},
        "features": features,
    }
    study = Study.from_dict(terms)
    warn(notes)
    return study


def _examples(source: Source) -> dict[str, _Example]:
    chunks = list(source.chunks(()))
    if not chunks:
        raise InputError(f"{source.name} has no rows to draft from. Add some, made up if need be.")
    cells = {name: pa.concat_arrays([c.cells[name] for c in chunks]) for name in source.columns}
    whole = replace(source, chunks=lambda _: iter([Chunk(cells)]))
    reader, blanks, examples = NumberReader(whole, source.columns), missing_keys(), {}
    for name, column in cells.items():
        texts, indices = distinct(column)
        labels = Counter[str]()
        for text, count in zip(texts, np.bincount(indices).tolist(), strict=True):
            if loose(text) not in blanks:
                labels[text] += count
        values, words = reader.read(name, column)
        examples[name] = _Example(labels, values[~np.isnan(values)], words)
    return examples


def _kinds(cells: _Example) -> int:
    return len(np.unique(cells.numbers) if cells.numeric else set(map(loose, cells.labels)))


def _unusable(name: str, cells: _Example) -> str | None:
    kinds = _kinds(cells)
    if problem := name_problem(name):
        return f"its name {problem}"
    if kinds < 2:
        return "it does not vary"
    if _IDENTIFIER.fullmatch(name_key(name)) or re.search("[a-z](Id|ID)$", name):
        return "it looks like an identifier. If it names a person, make it the [privacy] unit"
    if not cells.numeric and kinds > min(_MOST_LEVELS, max(cells.labels.total() / 2, 5)):
        return f"its {kinds:,} different values look like free text, dates or identifiers"
    return None


def _missing_spellings(columns: list[_Example]) -> list[str]:
    """Pooled over the numeric columns, since another party may have its gaps in other ones."""
    words = sum((cells.words for cells in columns if cells.numeric), Counter[str]())
    return sorted(word for word, _ in words.most_common(_MOST_MISSING_SPELLINGS))


def _number(cells: _Example, missing: list[str]) -> dict[str, Any]:
    """Round figures. The range is widened, since other rows will reach further."""
    values = cells.numbers
    scale = float(f"{values.std():.2g}")
    digits = -math.floor(math.log10(scale))
    low, high = values.min() - scale / 2, values.max() + scale / 2
    low = max(low, 0) if values.min() >= 0 else low
    step = 10.0**-digits
    figures = (math.floor(low / step) * step, math.ceil(high / step) * step, values.mean())
    low, high, center = (round(float(figure), digits + 1) for figure in figures)
    return {"range": [low, high], "center": center, "scale": scale, "missing": missing}


def _category(cells: _Example, missing: list[str]) -> dict[str, Any]:
    levels: list[Scalar]
    if cells.numeric:
        levels = [int(v) if v.is_integer() else v for v in np.unique(cells.numbers).tolist()]
        return {"levels": levels, "missing": missing}
    # Of several spellings of one level, the most common is kept.
    spellings = {loose(text): text for text, _ in reversed(cells.labels.most_common())}
    return {"levels": sorted(spellings.values(), key=str.casefold)}


def _binary(cells: _Example, missing: list[str]) -> dict[str, Any]:
    """The event is the level that sorts last, as 1, true and yes do."""
    category = _category(cells, missing)
    negative, positive = category.pop("levels")
    return {"type": "binary", "positive": [positive], "negative": [negative], **category}


def _long_tailed(values: Floats) -> bool:
    return abs(float(np.mean(((values - values.mean()) / values.std()) ** 3))) > 2

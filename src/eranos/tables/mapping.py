"""A site's own names, codes and units, turned into the study's as its table is read.

A mapping changes each cell by that cell alone. It is no part of the study or of a release.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, StrictBool, model_validator

from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import PathLike
from eranos.records import Name, Number, Record, Spelling, check_nesting, read_toml, validated
from eranos.tables.cells import ABSENT, Scalar, as_written, label, loose, read_levels, with_numbers
from eranos.tables.header import name_key, near_name
from eranos.tables.source import Chunk, Source, Wanted


class ColumnMapping(Record):
    """`codes` and `missing` are looked up first. A number then becomes factor * it + offset."""

    name: str | None = Field(None, alias="from")
    codes: dict[Spelling, Spelling] = Field(default_factory=dict)
    missing: tuple[Spelling, ...] = ()
    factor: Number = 1.0
    offset: Number = 0.0
    decimal: Literal[".", ","] | None = None
    per_person: StrictBool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.factor:
            raise ValueError("has a factor of 0, which would make every cell the same")
        blanks = set(map(loose, self.missing))
        if both := [code for code in self.codes if loose(code) in blanks]:
            raise ValueError(f"lists {quoted(both)} both as a code and as missing")
        return self

    @property
    def converts(self) -> bool:
        return (self.factor, self.offset) != (1, 0)

    @property
    def missing_numbers(self) -> list[float]:
        """But for those that `codes` turn another cell into."""
        keys = set(map(loose, self.missing)) - set(map(loose, self.codes.values()))
        return [float(key) for key in keys if not isinstance(key, str)]

    def words(self) -> list[str]:
        """What it does, for its owner to check."""
        codes = [f"{label(cell)!r} as {label(means)!r}" for cell, means in self.codes.items()]
        parts = {
            f"from {self.name!r}": self.name,
            ", ".join(codes[:6]) + " and so on" * (len(codes) > 6): codes,
            f"{quoted(map(label, self.missing))} as missing": self.missing,
            f"times {self.factor:g}": self.factor != 1,
            f"plus {self.offset:g}": self.offset,
            f"with the decimal mark {self.decimal!r}": self.decimal,
            "once for each person": self.per_person,
        }
        return [words for words, applies in parts.items() if applies]


class SiteMapping(Record):
    """`columns` are by the study's names. `totals` says whether rows labeled so are totals."""

    columns: dict[Name, ColumnMapping] = Field(default_factory=dict)
    totals: StrictBool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(map(name_key, self.columns))) < len(self.columns):
            raise ValueError("has two columns whose names differ only in case or spacing")
        return self

    @classmethod
    def of(cls, given: Mapping[str, Any] | PathLike) -> "SiteMapping":
        subject, text, terms = "The mapping", "", given
        if isinstance(given, str | os.PathLike):
            subject, (terms, text) = str(given), read_toml(given, "mapping")
        check_nesting(subject, terms)
        return validated(cls, terms, subject, "Correct the mapping.", text)

    def column(self, name: str) -> ColumnMapping:
        found = (one for key, one in self.columns.items() if name_key(key) == name_key(name))
        return next(found, None) or ColumnMapping.model_validate({})


def mapped(mapping: SiteMapping, wanted: Wanted, opened: Callable[[Wanted], Source]) -> Source:
    """The table that is `opened` under the site's names, as if it had been kept in the study's."""
    asked = [*wanted.required, *wanted.optional]
    if wanted.others:
        asked += [name for name in mapping.columns if name_key(name) not in map(name_key, asked)]
    rules = {name: mapping.column(name) for name in asked}
    # Two of the study's columns may come from one of the site's, which is then read once.
    spellings = dict[str, str]()
    own = {n: spellings.setdefault(name_key(r.name or n), r.name or n) for n, r in rules.items()}
    # A misspelled name must not pass for an optional column that the site lacks.
    renamed = [name for name in asked if rules[name].name and name not in wanted.spare]
    required = [own[name] for name in asked if name in wanted.required or name in renamed]
    optional = [name for name in own.values() if name not in required]
    source = opened(
        replace(wanted, required=[*dict.fromkeys(required)], optional=[*dict.fromkeys(optional)])
    )
    _refuse_misspelled(mapping, asked, source)
    origins = {name: theirs for name, theirs in own.items() if theirs in source.columns}
    taken = {*spellings, *map(name_key, asked)}
    origins |= {name: name for name in source.columns if name_key(name) not in taken}
    labels = {name: source.value_labels.get(theirs, {}) for name, theirs in origins.items()}
    recoding = {n: r for n, r in rules.items() if n in origins and (r.codes or r.missing)}

    def chunks(_: Collection[str]) -> Iterator[Chunk]:
        for chunk in source.chunks(()):
            cells = {name: chunk.cells[theirs] for name, theirs in origins.items()}
            cells |= {n: _recoded(cells[n], rule, labels[n]) for n, rule in recoding.items()}
            yield replace(chunk, cells=cells)

    kept = {n: left for n in labels if (left := _labels_left(labels[n], mapping.column(n)))}
    return replace(source, columns=[*origins], chunks=chunks, value_labels=kept, mapping=mapping)


def _labels_left(labels: Mapping[str, str], rule: ColumnMapping) -> dict[str, str]:
    """The file's labels still hold for the cells that `codes` neither change nor write."""
    keys, written = set(map(loose, rule.codes)), set(map(loose, rule.codes.values()))
    return {
        code: text
        for code, text in labels.items()
        if loose(code) not in keys | written and loose(text) not in keys
    }


def _refuse_misspelled(mapping: SiteMapping, asked: list[str], source: Source) -> None:
    """A mapping may serve several studies, so only an entry that was surely meant is refused."""
    header, listed = set(map(name_key, source.header)), set(map(name_key, mapping.columns))
    unmapped = [name for name in asked if name_key(name) not in listed]
    for name, rule in mapping.columns.items():
        if name_key(name) in map(name_key, asked) or not (near := near_name(name, unmapped)):
            continue
        if (theirs := name_key(rule.name or name)) not in header or theirs == name_key(near):
            raise InputError(
                f"The mapping has the column {name!r}, and the study has {near!r}. Give each "
                "column under the study's name, with your own as from."
            )


def _recoded(cells: pa.Array, rule: ColumnMapping, labels: Mapping[str, str]) -> pa.Array:
    means: dict[str, Scalar | None] = {label(cell): new for cell, new in rule.codes.items()}
    means |= dict.fromkeys(map(label, rule.missing))
    # A key is a code where the file has such a code, and otherwise a value label.
    by_label = {loose(key): new for key, new in means.items() if key not in labels}
    means = {
        c: by_label[loose(text)] for c, text in labels.items() if loose(text) in by_label
    } | means
    texts = as_written(cells).cast(pa.string())
    if pa.types.is_struct(cells.type):
        numbers = cells.field("number").cast(pa.float64())
    elif pa.types.is_string(cells.type):
        numbers = pa.nulls(len(cells), pa.float64())
    else:
        numbers = cells.cast(pa.float64(), safe=False)
    found = _found(texts, list(means))
    places, changed = pa.array(found, mask=found == ABSENT), pa.array(found != ABSENT)
    new_texts = pa.array([None if new is None else label(new) for new in means.values()], "string")
    new_numbers = [
        None if new is None or isinstance(new, str) else new * 1.0 for new in means.values()
    ]
    return with_numbers(
        pc.if_else(changed, new_texts.take(places), texts),
        pc.if_else(changed, pa.array(new_numbers, pa.float64()).take(places), numbers),
    )


def _found(texts: pa.Array, keys: list[str]) -> np.ndarray:
    """Each cell's place among the keys, as a level is found. Most measurements are passed over."""
    plain = pc.match_substring_regex(texts, r"^-?\d+([.,]\d+)?$")
    numbers = pc.replace_substring(pc.if_else(plain, texts, None), ",", ".").cast(pa.float64())
    sought = [float(key) for key in map(loose, keys) if not isinstance(key, str)]
    values = numbers.to_numpy(zero_copy_only=False)
    maybe = np.isnan(values) | np.isin(values, sought) | np.asarray(pc.is_in(texts, pa.array(keys)))
    found = np.full(len(texts), ABSENT)
    found[maybe] = read_levels(texts.filter(maybe), keys)[0]
    return found

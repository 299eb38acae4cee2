"""Give each of a person's rows the values that were recorded once for that person.

One person's rows then bear on each other, and on no one else's. So this is done only where the
person is the unit of privacy.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eranos.arrays import Bools, Ints
from eranos.tables.cells import ABSENT, Numbering, as_written, missing_keys
from eranos.tables.source import Chunk, Source

# As REDCap heads them in a raw export, and in a labeled one.
_EVENT = ("redcap_event_name", "Event Name")
_INSTRUMENT = ("redcap_repeat_instrument", "Repeat Instrument")
_INSTANCE = ("redcap_repeat_instance", "Repeat Instance")
REDCAP_COLUMNS = (*_INSTRUMENT, *_INSTANCE, *_EVENT)


def carried(source: Source, unit: str, features: Sequence[str]) -> Source:
    """Fill in the `features` that the mapping has as `per_person`, and those of a REDCap record.

    REDCap puts the forms that do not repeat on a row of their own, one for each event. The rows
    of an event that repeats have an instance and no instrument, and are no one's baseline.
    """
    features = [name for name in features if name in source.columns]
    said = {name: source.mapping and source.mapping.column(name).per_person for name in features}
    repeating = [name for name in (*_INSTRUMENT, *_INSTANCE) if name in source.columns]
    if repeating and (columns := [name for name in features if said[name] is None]):
        events = [name for name in _EVENT if name in source.columns]
        source = _filled(source, [unit, *events[:1]], columns, repeating)
    if columns := [name for name in features if said[name]]:
        source = _filled(source, [unit], columns, ())
    return source


class _Owners:
    """Numbers the people, or the people's events, alike in every pass."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._numberings = {key: Numbering() for key in keys}

    def of(self, chunk: Chunk) -> Ints:
        person, *event = (one.read(chunk.cells[key]) for key, one in self._numberings.items())
        return np.where(person == ABSENT, ABSENT, (person << 24) + (event[0] + 1 if event else 0))


def _filled(
    source: Source, keys: Sequence[str], columns: Sequence[str], repeating: Sequence[str]
) -> Source:
    """An empty cell takes its owner's value, if the owner has just one.

    Only the rows whose `repeating` columns are all empty give values.
    """
    owners = _Owners(keys)
    given = {name: list[pa.Table]() for name in columns}
    for chunk in source.chunks(()):
        whose = owners.of(chunk)
        gives = np.all([whose != ABSENT, *(_empty(chunk.cells[n]) for n in repeating)], axis=0)
        for name in columns:
            cells = chunk.cells[name]
            table = pa.table({"owner": whose, "cell": cells, "text": as_written(cells)})
            given[name].append(table.filter(gives & ~_empty(cells)))
    values = {name: _only_values(pa.concat_tables(parts)) for name, parts in given.items() if parts}

    def chunks(_: Collection[str]) -> Iterator[Chunk]:
        for chunk in source.chunks(()):
            whose, cells = pa.array(owners.of(chunk)), dict(chunk.cells)
            for name, (known, own) in values.items():
                places = pc.index_in(whose, known)
                takes = pc.and_(places.is_valid(), pa.array(_empty(cells[name])))
                cells[name] = pc.if_else(takes, own.take(places), cells[name])
            yield replace(chunk, cells=cells)

    return replace(source, chunks=chunks)


def _only_values(given: pa.Table) -> tuple[pa.Array, pa.Array]:
    """The owners whose cells all agree, and each one's cell."""
    given = given.append_column("row", pa.array(np.arange(len(given))))
    each = given.group_by("owner").aggregate([("text", "count_distinct"), ("row", "min")])
    each = each.filter(pc.equal(each["text_count_distinct"], 1))
    return each["owner"].combine_chunks(), given["cell"].take(each["row_min"]).combine_chunks()


def _empty(cells: pa.Array) -> Bools:
    """As R or pandas would save an empty cell too. A code for a missing one is an answer."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(as_written(cells).cast(pa.string())))
    return np.asarray(pc.is_in(texts.fill_null(""), pa.array(sorted(missing_keys()))))

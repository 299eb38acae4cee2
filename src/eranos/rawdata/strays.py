"""Find the rows that are nobody's record: further headers, totals, notes and legends.

Each cell is held against the rest of its column. A row is in doubt only if its cells are odd there.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.rawdata.gaps import beyond_a_limit, means_missing
from eranos.rawdata.load import Column
from eranos.rawdata.roles import is_date
from eranos.tables.header import name_key
from eranos.tables.totals import labels_totals

HEADER, TOTALS, NOTE = "a further header", "totals", "notes or a legend"

_MOST_HEADERS, _FEWEST_SUMMED, _MOST_SUBTOTALS = 4, 4, 1000
_LONG_SUM = 10
_SURVEY_HEADER = re.compile(r'(Open-Ended )?Response|\{"ImportId".*')
_SUMMARY = re.compile(
    r"(mean|average|avg|median|mittelwert|moyenne|promedio|s\.?d|st(an)?d(ard)?\.? ?(dev\w*)?)\W*",
    re.IGNORECASE,
)
# These are a name or a level as often as not, so they can only follow another such row.
_LESSER_SUMMARY = re.compile(r"(min|max)(imum)?\W*|count|n|sem?|var(iance)?", re.IGNORECASE)
_PROSE = re.compile(r"[*#(†©].*|.*(: |:$|=).*|(\S+ ){4}.*", re.DOTALL)
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class _Cells:
    """One column. `usual` cells are like its others, `odd` ones are not, and `free` may be either.

    `rare` marks text that the column has only once or twice.
    """

    usual: Bools
    odd: Bools
    free: Bools
    rare: Bools
    of_numbers: bool

    @classmethod
    def of(cls, column: Column) -> "_Cells":
        none, numbers = np.zeros(len(column), bool), ~np.isnan(column.numbers)
        if not (column.words or column.categorical):
            return cls(numbers, none, none, none, bool(numbers.any()))
        texts = column.labels if column.categorical else column.words
        seen = {text: count for text, count in texts.items() if not means_missing(text)}
        shaped = {t for t in seen if _DIGITS.fullmatch(t) or beyond_a_limit(t) or is_date(t)}
        numbers |= column.where(shaped.__contains__)
        words = column.where(seen.__contains__) & ~numbers
        rare = column.where(lambda text: seen.get(text, 0) <= 2) & words
        if numbers.sum() > words[_MOST_HEADERS:].sum():
            return cls(numbers, rare, words & ~rare, rare, True)
        once = column.where(lambda text: seen.get(text) == 1) & words
        if 2 * once.sum() < (words | numbers).sum() >= 6:
            return cls((words | numbers) & ~once, once, none, rare, False)
        prose = column.where(_PROSE.fullmatch) & rare
        prose &= 5 * prose.sum() < len(column)
        return cls(none, prose, (words | numbers) & ~prose, rare, False)


def stray_rows(columns: Mapping[str, Column]) -> dict[str, Bools]:
    """By what they seem to be, the rows that are no record. A kind with none is not listed."""
    rows = len(next(iter(columns.values()), ()))
    if rows < 2:
        return {}
    cells = {name: _Cells.of(column) for name, column in columns.items()}
    usual, odd, free = (
        np.sum([getattr(one, part) for one in cells.values()], axis=0)
        for part in ("usual", "odd", "free")
    )
    filled = usual + odd + free
    measured = np.any([one.usual & one.of_numbers for one in cells.values()], axis=0)
    misplaced = np.any([one.odd & one.of_numbers for one in cells.values()], axis=0)
    sparse = (filled <= np.quantile(filled, 0.75) / 2) & (len(columns) > 1)
    wordy = (odd > usual) & ((odd > 1) | sparse | misplaced) & (len(columns) > 1)

    header = _repeats_names(columns)
    leading = header | (wordy & ~sparse) | (misplaced & ~measured & (odd >= usual) & (odd > 1))
    leading |= _labeled(columns, cells, _SURVEY_HEADER) > 0
    leading |= wordy & misplaced & (usual == 0)
    # Units, where most columns have none.
    dashes = np.sum([one.where("-".__eq__) for one in columns.values() if "-" in one.words], axis=0)
    leading |= (filled == 0) & (dashes > 1) & (dashes < len(columns))
    top = min(int(np.argmin(leading)), _MOST_HEADERS)
    header[:top] = True

    note = wordy & (usual == 0) & (sparse | misplaced) & ~header
    totals = _totals(columns, cells, header | note)
    summary = (_labeled(columns, cells, _SUMMARY) > 0) & ~header
    opens = note | totals | summary | wordy | (sparse & misplaced & (odd >= usual))
    lesser = _labeled(columns, cells, _LESSER_SUMMARY) > 0
    tail = np.logical_and.accumulate((opens | sparse | lesser)[::-1])[::-1]
    footer = np.logical_or.accumulate(opens & tail) & ~header & (filled > 0)
    totals |= footer & (summary | lesser)
    totals |= _unlabeled_totals(columns, ~(header | note | totals | footer) & (filled > 0))
    found = {HEADER: header, TOTALS: totals, NOTE: (note | footer) & ~totals}
    if np.any(list(found.values()), axis=0).all():
        return {}
    return {kind: some for kind, some in found.items() if some.any()}


def _labeled(
    columns: Mapping[str, Column], cells: Mapping[str, _Cells], pattern: re.Pattern[str]
) -> Floats:
    """In each row, how many cells have such a text where it is rare."""
    found = np.zeros(len(next(iter(columns.values()))))
    for name, column in columns.items():
        if cells[name].rare.any():
            found += column.where(pattern.fullmatch) & cells[name].rare & ~cells[name].usual
    return found


def _repeats_names(columns: Mapping[str, Column]) -> Bools:
    """As where files were joined end to end."""
    same = np.zeros(len(next(iter(columns.values()))))
    for name, column in columns.items():
        texts = column.labels if column.categorical else column.words
        if names := {text for text in texts if name_key(text) == name_key(name)}:
            same += column.where(names.__contains__)
    return same > max(len(columns) / 2, 1)


def _totals(columns: Mapping[str, Column], cells: Mapping[str, _Cells], others: Bools) -> Bools:
    """Rows with such a label. Where it may be a level, as of a gastrectomy, sums must agree."""
    labeled, found = np.zeros((2, len(others)), bool)
    for name, column in columns.items():
        texts = column.labels if column.categorical else column.words
        if texts and (here := labels_totals(column.cells, averages=False)).any():
            labeled |= here
            # Among names, ids or numbers it is no level.
            if (
                cells[name].of_numbers
                or not cells[name].usual.any()
                or (here.sum() == 1 and (others | here)[here.argmax() :].all())
            ):
                found |= here
    if not 0 < labeled.sum() <= _MOST_SUBTOTALS:
        return found & ~others
    numbers = np.array([column.numbers for column in columns.values()])
    records, start = np.nan_to_num(numbers * ~(labeled | others)), 0
    everything = records.sum(axis=1)
    for row in np.flatnonzero(labeled).tolist():
        sums = (records[:, start:row].sum(axis=1), everything)
        agree = max(np.count_nonzero(_agrees(numbers[:, row], one)) for one in sums)
        # One row equals the one above it by chance, and a 1 is often the sum of a few 0s and 1s.
        beyond = (numbers[:, row] > records.max(axis=1)).any() or row - start > 1
        found[row] |= beyond and 2 * agree >= max(np.isfinite(numbers[:, row]).sum(), 1)
        start = row + 1
    # Subtotals all agree, or nearly. A level's rows do so now and then.
    return (found if 2 * found.sum() >= labeled.sum() else found & (numbers > 0).all(0)) & ~others


def _unlabeled_totals(columns: Mapping[str, Column], records: Bools) -> Bools:
    """The last record or the first, if it is the sum of the others."""
    found, rows = np.zeros(len(records), bool), np.flatnonzero(records)
    if len(rows) <= _FEWEST_SUMMED:
        return found
    for row, rest in ((rows[-1], rows[:-1]), (rows[0], rows[1:])):
        agree = []
        for column in columns.values():
            own, others = column.numbers[row], np.nan_to_num(column.numbers[rest])
            if not np.isnan(own) and np.count_nonzero(others) >= _FEWEST_SUMMED:
                agree.append(_agrees(own, others.sum()) and abs(own) > 1.5 * abs(others).max())
        # Other columns may hold means, or nothing that adds up. A long sum is no chance.
        found[row] = any(agree) and (2 * sum(agree) >= len(agree) or len(rest) >= _LONG_SUM)
    return found


def _agrees(stated: Floats, summed: Floats) -> Bools:
    """Within what rounding the rows may have cost."""
    return np.asarray((summed != 0) & (np.abs(stated - summed) <= 1e-3 * np.abs(summed)))

"""Why a column of an example is no feature. Each reason follows the words "Left out"."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.rawdata import roles
from eranos.records import LONGEST_NAME, name_problem
from eranos.study.columns import MOST_LEVELS
from eranos.study.drafting.columns import Seen
from eranos.study.drafting.people import is_person
from eranos.tables.cells import ABSENT, label

IDENTIFIERS = "as identifiers"
DATES = "as dates or times, from which each party could work out an age or a duration"
FREE_TEXT = "as free text, or for having too many levels"
_WITH_UNITS = re.compile(r"[-+~]?[\d.,]*\d ?(%|°?[^\W\d]{1,8}(?:[./]\w{0,4}|[23])?|/ ?\d+)")
_FEWEST_FILLED, _ENOUGH, _COMPARED = 0.1, 20, 2000


def impossible(one: Seen) -> str | None:
    """A reason that holds even for a column that the user asked for."""
    if name_problem(one.name):
        return f"for a name that is over {LONGEST_NAME} characters long or cannot be printed"
    if not one.column.filled.any():
        return "as empty"
    if not one.is_number and one.column.kinds > MOST_LEVELS:
        return unlikely(one) or FREE_TEXT
    if (one.column.kinds if one.is_number else len(one.levels)) < 2:
        return "for having only one value"
    return "for numbers that are too large or small" if out_of_reach(one) else None


def out_of_reach(one: Seen) -> bool:
    """Whether its variance would overflow or vanish."""
    largest = np.abs(one.column.present).max(initial=0)
    return bool(one.column.numeric and largest and not 1e-90 < largest < 1e90)


def unlikely(one: Seen) -> str | None:
    """A reason that the user can overrule."""
    name, column = one.name, one.column
    if is_person(name, column) or roles.looks_like_identifier(name, column):
        return IDENTIFIERS
    if one.labeled:
        return None
    if roles.holds_dates(name, column):
        return DATES
    if roles.names_or_numbers_rows(name, column):
        return IDENTIFIERS
    if column.numeric:
        return None
    units = Counter(found[1][0] for found in map(_WITH_UNITS.fullmatch, column.labels) if found)
    amounts = sum(count for _, count in units.most_common(3))
    if amounts > 10 and 2 * (amounts + len(np.unique(column.present))) > len(column.labels):
        return "as numbers with a unit or a sign, as in 12% or 120/80, which must be plain numbers"
    return FREE_TEXT if roles.free_text(column) or roles.holds_remarks(name, column) else None


def too_sparse(filled: Bools) -> str | None:
    """`filled` is for the rows that have a target."""
    if filled.mean() < _FEWEST_FILLED:
        return "as empty in over 90% of the rows that have a target"
    return None


def restatements(kept: Sequence[Seen], outcome: Mapping[str, Seen]) -> dict[str, str]:
    """Columns that say just what an earlier one does, or what the outcome does."""
    found, earlier = {}, {name: (one, _values(one)) for name, one in outcome.items()}
    for one in kept:
        ours = _values(one)
        for name, (other, theirs) in earlier.items():
            if _restates(one, ours, other, theirs, name in outcome):
                found[one.name] = f"for repeating {name!r} in another form"
                break
        else:
            earlier[one.name] = (one, ours)
    return found


def _values(one: Seen) -> Floats:
    """Numbers, or places among the levels, for rows from all through the table."""
    values = one.column.numbers
    if not one.column.numeric:
        cells = [(at, one.code_of(c)) for at, level in enumerate(one.levels) for c in level.cells]
        codes = one.column.coded([label(cell) for _, cell in cells])
        values = np.where(codes == ABSENT, np.nan, np.array([at for at, _ in cells])[codes])
    return values[:: max(len(values) // _COMPARED, 1)]


def _restates(one: Seen, ours: Floats, other: Seen, theirs: Floats, of_outcome: bool) -> bool:
    """A feature on another scale, such as its square, may be meant. The outcome on one is not."""
    if one.column.kinds > 2 * other.column.kinds or other.column.kinds > 2 * one.column.kinds:
        return False
    both = ~np.isnan(ours + theirs)
    if both.sum() < max(_ENOUGH, 0.9 * np.isfinite(ours).sum()):
        return False
    ours, theirs = ours[both], theirs[both]
    if not (np.ptp(ours) and np.ptp(theirs)):
        return False
    if one.is_number and other.is_number and not of_outcome:
        return bool(abs(np.corrcoef(ours, theirs)[0, 1]) > 1 - 1e-9)
    first, second = (np.unique(values, return_inverse=True)[1] for values in (ours, theirs))
    if one.is_number and other.is_number:
        return np.array_equal(first, second) or np.array_equal(first, second.max() - second)
    pairs = len(np.unique(first * len(second) + second))
    # Two columns with a handful of ones can have them in the same rows by chance.
    varied = len(first) - np.bincount(first).max() >= 5 and 3 * pairs <= len(first)
    return bool(varied and pairs == first.max() + 1 == second.max() + 1)

"""Tell the columns that no model should take: identifiers, dates and free text."""

import re

import numpy as np

from eranos.display.text import folded
from eranos.rawdata.load import Column
from eranos.tables.header import name_key

_MOST_LEVELS, _ENOUGH = 60, 20
_IDENTIFIER = re.compile(r"(.* )?(id|identifier|mrn|ssn|uu?id|guid)|id .*|index|unnamed: \d+")
_ITEM_NUMBER = re.compile(
    r"(sample|case|record|order|row|serial|account|invoice|ticket|hosp(ital)?) ?(number|num|no|nr)"
)
_HASH = re.compile(r"[\da-fA-F-]{16,}")
_NUMBERING = re.compile(r"(.* )?(number|num|no|nr|serial|index)\.?|.*#")
_CONTACT = re.compile(
    r"(.* )?((first|last|given|family|full|middle|maiden|sur|fore|nick|user) ?name|initials|"
    r"e ?mail|(tele)?phone|mobile|fax|(street|ip)? ?address|url|zip|(zip|post|postal) ?code|fips)"
    r"( (no|nr|number|address|\d))?|((patient|participant|customer|employee|student) )?name"
)
# Steps of one, from row to row, are these columns' nature.
_STEPPING = re.compile(r"\b(year|yr|age|day|week|month|hour|time|t|period|dose|x\d*)s?\b")
_REMARKS = re.compile(r"(.* )?(comments?|notes?|remarks?|specify|text|description)")
_DATED = re.compile(r"\b(date|dob|datum|dato|fecha|timestamp|datetime)\b")
_MONTH = r"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_CLOCK = r"\d\d?(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d)( ?[ap]m)?( ?(z|utc|[+-]\d\d:?\d\d))?"
_DATE = re.compile(
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}[-/. ]\d\d?[-/. ]\d\d?|\d\d?[-/. ]+\d\d?[-/. ]+(\d\d|\d{4})|"
    r"(19|20)\d\d[-/m](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/](19|20)\d\d|"
    rf"\d{{1,4}}(st|nd|rd|th)?[-/. ]*{_MONTH}([-/, ]*\d{{1,4}})?|"
    rf"{_MONTH}[-/ ]*\d{{1,4}}(st|nd|rd|th)?(,? \d{{4}})?)([t ,:]+{_CLOCK})?|{_CLOCK}"
)


def words_of(name: str) -> str:
    """A column's name as plain words.

    >>> words_of("BloodPressure_2 (mm/Hg)")
    'blood pressure 2 mm hg'
    """
    return " ".join(re.findall(r"[^\W_]+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))


def is_date(text: str) -> bool:
    """Whether a cell is a date or a time of day.

    >>> [is_date(text) for text in ("31.01.2020", "April 5, 2018", "18:30", "18-29", "May")]
    [True, True, True, False, False]
    """
    return bool(_DATE.fullmatch(text.casefold()))


def holds_dates(name: str, column: Column) -> bool:
    """As text, or under such a name as numbers, which may be 20200131 or a spreadsheet's days."""
    dated = bool(_DATED.search(words_of(name)))
    if column.numeric:
        return dated and column.present.min() > 10_000
    common = column.labels.most_common(200)
    dates = sum(count for text, count in common if is_date(text))
    return dates > (0.2 if dated else 0.6) * sum(count for _, count in common)


def looks_like_identifier(name: str, column: Column) -> bool:
    """Neither settles it alone: incomes all differ too, and a "copy number" is a quantity."""
    key = name_key(re.sub("(?<=[a-z])(?=[A-Z][A-Za-z])", " ", name))
    if _IDENTIFIER.fullmatch(key):
        return True
    if not (_NUMBERING.fullmatch(key) and column.numeric):
        return False
    return serial(column) or bool(((column.present >= 1e5) & (column.present % 1 == 0)).all())


def names_or_numbers_rows(name: str, column: Column) -> bool:
    """Weaker signs of an identifier: a name, an address, a hash, a running count or padding."""
    words = words_of(name)
    # Two values under "phone" say whether there is one.
    varied = column.kinds > 2 or words.endswith("name")
    if varied and (_CONTACT.fullmatch(words) or _ITEM_NUMBER.fullmatch(words)):
        return True
    if column.kinds > 2 and not column.numeric and all(map(_HASH.fullmatch, column.labels)):
        return True
    values = column.present
    if not column.numeric or (values % 1).any() or _STEPPING.search(words):
        return False
    counting = len(values) >= 10 and values[0] in (0, 1)
    if (counting or words in ("record", "row", "obs", "case")) and (np.diff(values) == 1).all():
        return True
    if column.kinds > _ENOUGH and column.where(re.compile(r"0\d\d+").fullmatch).mean() > 0.05:
        return True
    if not serial(column):
        return False
    # Amounts do not fill a stretch of whole numbers, nor all have the same seven or more digits.
    low, high = int(values.min()), int(values.max())
    long = low >= 10**6 and len(str(low)) == len(str(high)) and (values % 10 > 0).mean() > 0.5
    return long or high - low < 1.2 * len(values) or words.endswith(("id", "code", "key"))


def serial(column: Column) -> bool:
    """Whether it is whole numbers that all differ, and too many for that to be usual."""
    values = column.present
    return column.numeric and _ENOUGH <= len(values) == column.kinds and not (values % 1).any()


def free_text(column: Column) -> str | None:
    """Why a column of labels has too many of them to be a category, if it does."""
    if column.numeric or column.kinds <= min(_MOST_LEVELS, max(column.labels.total() / 2, 5)):
        return None
    return f"its {column.kinds:,} different values look like free text, dates or identifiers"


def holds_remarks(name: str, column: Column) -> bool:
    """Text that people wrote as they liked, though there may be little of it."""
    if column.numeric:
        return False
    once = sum(count == 1 for count in column.labels.values())
    if 2 * once > column.kinds and np.median(list(map(len, column.labels))) > 80:
        return True
    if column.kinds <= 2:
        return False
    lists = sum(bool(re.search(r"\w ?[;|] ?\w", text)) for text in column.labels)
    named = bool(once and _REMARKS.fullmatch(words_of(name)))
    return named or max(once, lists) > max(10, column.kinds / 2)

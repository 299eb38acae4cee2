"""A category's levels: their order, and which of a target's is the event."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eranos.display.text import listed, quoted
from eranos.errors import InputError
from eranos.rawdata.spellings import level_key, says_yes
from eranos.tables.cells import Scalar, label, loose

MOST_STATUSES = 10
_HAPPENED = re.compile(
    r"dead|died|death|deceased|expired|fatal|tot|verstorben|d[oø]d|mort|decede|muerto|fallecido|"
    r"obito|pos|positi(ve?|f|vo)|\+|present|presence|case|event|checked|malignant|abnormal|sick|"
    r"ill|diseased?|infected|detected|reactive|relapsed?|recurr(ed|ence)|progress(ed|ion)|"
    r"readmitted|default(ed)?|churn(ed)?|fraud|spam"
)
_DID_NOT = re.compile(
    r"alive|living|lived?|surviv(ed|or)|lebend|lebt|levende|vivant|vivo|neg|negati(ve?|f|vo)|-|"
    r"absent|absence|control|censored|unchecked|benign|normal|healthy|none|never"
)
_NEGATED = re.compile(r"(no|not|non|without|never|did ?not|kein|nicht)[-_ ]", re.IGNORECASE)
_SURVIVAL = re.compile("alive|surviv|living", re.IGNORECASE)
# In a column with such a name, 1 may well mean that there was no event.
_TWO_WAYS = re.compile("cens|alive|surviv|living|free", re.IGNORECASE)
_BASELINE = re.compile(r"placebo|control|usualcare|standard(care)?|baseline|reference|low|never")
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_SCALES = (
    _MONTHS, _DAYS, " ".join(word[:3] for word in _MONTHS.split()),
    " ".join(word[:3] for word in _DAYS.split()), "none low mild medium moderate high severe",
    "i ii iii iv v vi", "poor fair good verygood excellent",
    "stronglydisagree disagree neutral agree stronglyagree",
)  # fmt: skip
_RARE = 0.05


@dataclass(frozen=True)
class Level:
    """`cells` are its spellings, the usual one first. `meaning` is any label of its code.

    A level that is listed by its label has the file's `code`.
    """

    cells: tuple[Scalar, ...]
    rows: int = 0
    meaning: str = ""
    code: str = ""

    def __str__(self) -> str:
        code = label(self.cells[0])
        return f"{code} ({self.meaning})" if self.meaning and self.meaning != code else code

    @property
    def text(self) -> str:
        return self.meaning or label(self.cells[0])

    def is_named(self, cell: Scalar) -> bool:
        return loose(cell) in map(loose, (*self.cells, self.text, self.code or self.text))


def ordered(levels: Sequence[Level]) -> list[Level]:
    """As a reader expects them, with a reference first that is natural or at least not rare."""
    keys = [level_key(one.text) for one in levels]
    for scale in map(str.split, _SCALES):
        if set(keys) <= set(scale):
            return sorted(levels, key=lambda one: scale.index(level_key(one.text)))
    if _yes_and_no(levels):
        return no_first(levels)
    found = sorted(levels, key=lambda one: _naturally(one.text))
    common = [one for one in found if one.rows >= _RARE * sum(one.rows for one in found)]
    # An N is a no only beside a Y.
    noes = [one for one in found if _is_event(one) is False]
    first = [one for one in noes if len(one.text) > 1 or ("y" in keys and one.text in "nN")]
    first += [one for one in found if _BASELINE.fullmatch(level_key(one.text))]
    numbered = all(re.search(r"\d", one.text) for one in found)
    if not numbered:
        first = [one for one in (*first, found[0]) if one in common]
        reference = first[0] if first else max(found, key=lambda one: one.rows)
        found.sort(key=lambda one: one is not reference)
    return found


def no_first(levels: Sequence[Level]) -> list[Level]:
    """A yes is compared with a no, even where the file codes them as 1 and 2."""
    return sorted(levels, key=lambda one: _yes_and_no(levels) and bool(says_yes(one.text)))


def _yes_and_no(levels: Sequence[Level]) -> bool:
    return {says_yes(one.text) for one in levels} == {False, True}


def binary_keys(name: str, levels: Sequence[Level], chosen: Sequence[Scalar]) -> tuple[Any, str]:
    """The keys of a yes-or-no target, and what to say of them."""
    doubt = ""
    if not (events := _chosen(name, levels, chosen) or plain_events(name, levels)):
        # Most outcomes that people study are the exception.
        rarer = levels[0].rows < 0.8 * levels[1].rows
        other, event = reversed(levels) if rarer else levels
        events, why = [event], "is the rarer" if event.rows < 0.8 * other.rows else "comes last"
        doubt = (
            f" Nothing says so but that it {why}. For the other way round, give --target "
            f"{argument(name, other)} (positive= in Python)."
        )
    keys, yes, no = _sides(levels, events)
    note = f"The target is drafted as binary, with {yes} as the event and {no} as none.{doubt}"
    return {"type": "binary", **keys}, note


def class_keys(name: str, levels: Sequence[Level]) -> tuple[Any, str]:
    """The keys of a target with several classes, and what to say of them."""
    note = (
        f"The target is drafted as {len(levels)} classes, whose regression needs DP-SGD. For odds "
        f"ratios, name those that are the event, as in --target {argument(name, *levels[-2:])}."
    )
    return {"type": "class", "levels": [one.cells[0] for one in levels]}, note


def status_keys(name: str, levels: Sequence[Level], chosen: Sequence[Scalar]) -> tuple[Any, str]:
    """The keys for the status of a time to an event, and the start of what to say of them."""
    if not 2 <= len(levels) <= MOST_STATUSES:
        raise InputError(
            f"The status {name!r} must have 2 to {MOST_STATUSES} values, and it has "
            f"{len(levels):,}. Choose another column, or add an event and a censored row."
        )
    events = _chosen(name, levels, chosen, "--event")
    answers = any(says_yes(one.text) is not None for one in levels)
    if not events and not (answers and _TWO_WAYS.search(name)):
        events = plain_events("", levels)
    if not events:
        raise _which(name, levels, "--event")
    keys, yes, no = _sides(levels, events)
    note = f"The target is drafted as the time until {name!r} is {yes}, with {no} as censored"
    return {"type": "survival", "event": name, **keys}, note


def plain_events(name: str, levels: Sequence[Level]) -> list[Level]:
    """The one of two levels whose words make it the event, or none if they do not."""
    if len(levels) != 2:
        return []
    first, second = map(_is_event, levels)
    keys = [level_key(one.text) for one in levels]
    # An F or a 1 says nothing unless its opposite stands beside it.
    if None in (first, second):
        first, second = (
            None if len(key) == 1 and key != "0" else known
            for key, known in zip(keys, (first, second), strict=True)
        )
    for place in (0, 1):
        if re.fullmatch(f"(not?|non|un){re.escape(keys[place])}", keys[1 - place]):
            return [levels[place]]
    if first == second:
        return []
    alive = [one for one in levels if _SURVIVAL.match(one.text)]
    if alive and _SURVIVAL.search(name) and "status" not in name.lower():
        return alive
    return [levels[0] if first or second is False else levels[1]]


def _is_event(level: Level) -> bool | None:
    key = level_key(level.text)
    if (answer := says_yes(re.split(r"[,(]| - ", level.text)[0] or level.text)) is not None:
        return answer
    if _DID_NOT.fullmatch(key) or _NEGATED.match(level.text):
        return False
    return True if _HAPPENED.fullmatch(key) else None


def _chosen(
    name: str, levels: Sequence[Level], chosen: Sequence[Scalar], option: str = "--target"
) -> list[Level]:
    """A text that is no level may be several, with commas between."""
    cells: list[Scalar] = []
    for cell in chosen:
        whole = any(one.is_named(cell) for one in levels) or not isinstance(cell, str)
        cells += [cell] if whole else str(cell).split(",")
    events = [one for one in levels if any(map(one.is_named, cells))]
    if len(events) == len(levels) or not all(any(e.is_named(c) for e in events) for c in cells):
        raise _which(name, levels, option)
    return events


def _which(name: str, levels: Sequence[Level], option: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {quoted(levels)}. Say which of those means that the event "
        f"happened, as in {option} {argument(name, levels[-1])} (positive= in Python)."
    )


def argument(name: str, *levels: Level) -> str:
    """COL=CELL, as it is typed in a shell."""
    text = f"{name}={','.join(label(one.cells[0]) for one in levels)}"
    return text if re.fullmatch(r"[\w=.,+-]+", text) else f'"{text}"'


def _sides(levels: Sequence[Level], events: Sequence[Level]) -> tuple[dict[str, Any], str, str]:
    sides = {"positive": events, "negative": [one for one in levels if one not in events]}
    keys = {key: [cell for one in side for cell in one.cells] for key, side in sides.items()}
    yes, no = (listed([quoted([one]) for one in side], "or") for side in sides.values())
    return keys, yes, no


def _naturally(text: str) -> tuple[Any, ...]:
    """Bands such as "<18", "18-29" and "$5,000 or more" go by their first number."""
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", text.casefold())
    below = re.match(r"<|≤|under |below |less than ", plain)
    bare = re.sub(r"^(under|below|less than|over|above|more than)? ?[<>≤≥=$€£ ]*(?=\d)", "", plain)
    parts = re.split(r"(\d+(?:\.\d+)?)", bare)
    return tuple((float(p), not below) if at % 2 else p for at, p in enumerate(parts))

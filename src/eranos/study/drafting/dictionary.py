"""Read a REDCap data dictionary as the columns that an export of its project has."""

import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from eranos.errors import InputError
from eranos.rawdata.gaps import means_missing
from eranos.study.drafting.columns import plain
from eranos.study.drafting.levels import Level
from eranos.study.drafting.unfit import DATES, IDENTIFIERS
from eranos.tables.cells import Scalar, distinct, number
from eranos.tables.opening import open_table
from eranos.tables.source import Table, Wanted

# Each heading as the download spells it, and as the API does.
_HEADINGS = {
    "name": ("Variable / Field Name", "field_name"),
    "form": ("Form Name", "form_name"),
    "type": ("Field Type", "field_type"),
    "label": ("Field Label", "field_label"),
    "choices": ("Choices, Calculations, OR Slider Labels", "select_choices_or_calculations"),
    "note": ("Field Note", "field_note"),
    "validation": (
        "Text Validation Type OR Show Slider Number",
        "text_validation_type_or_show_slider_number",
    ),
    "low": ("Text Validation Min", "text_validation_min"),
    "high": ("Text Validation Max", "text_validation_max"),
    "identifier": ("Identifier?", "identifier"),
    "branching": ("Branching Logic (Show field only if...)", "branching_logic"),
}
UNVALIDATED = "as text that is not validated, which --range keeps if it is a number"
_MOST_CHOICES = 60
_FIXED_CHOICES = {"yesno": "0, No | 1, Yes", "truefalse": "0, False | 1, True"}
_NO_VALUES = {
    "notes": "as notes",
    "descriptive": "as descriptive fields, which hold no data",
    "file": "as files",
    "sql": "as lists that the dictionary does not spell out",
}
_NUMERIC = re.compile(r"int(eger)?|float|number(_\ddp)?(_comma_decimal)?")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_ZERO_OR_ONE = re.compile(r"if ?\(((?!if ?\().)*, ?(1, ?0|0, ?1) ?\)", re.IGNORECASE)
_STATED_CODE = re.compile(r"(?<![\w.-])(-?\d+)['\"]? ?(?:=|:|for|if) ?([a-z' /]+)", re.IGNORECASE)
_ASKED_CODE = re.compile(
    r"(?:unknown|missing|not known|not available|not done)[^.;]{0,40}?"
    r"\b(?:enter|use|type|put|code(?: as)?) ['\"]?(-?9+|-1)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Field:
    """One column of a raw export. A checkbox has one for each choice, all with the same `parent`.

    `heading` is its name in a labelled export. It has `levels`, or is a number with any limits, or
    is `unfit` for the reason given. `unanswered` are the choices or codes that mean missing.
    """

    name: str
    parent: str
    form: str
    heading: str
    branched: bool
    levels: tuple[Level, ...] = ()
    unanswered: tuple[Level, ...] = ()
    low: float | None = None
    high: float | None = None
    unfit: str = ""

    @property
    def missing(self) -> list[Scalar]:
        return [one.cells[0] for one in self.unanswered]


def read_dictionary(table: Table) -> tuple[str, list[Field]] | None:
    """The table's name and its fields, or None if its header is not a data dictionary's."""
    try:
        source = open_table(table, Wanted([], [one for two in _HEADINGS.values() for one in two]))
    except InputError:
        return None  # what is wrong with it is said when it is opened as an example
    keys = {name: key for key, names in _HEADINGS.items() for name in names}
    if not {"name", "form", "type"} <= {keys[name] for name in source.columns}:
        return None
    fields: list[Field] = []
    for chunk in source.chunks(()):
        columns = {keys[name]: distinct(cells) for name, cells in chunk.cells.items()}
        for at in range(chunk.rows):
            row = {key: texts[places[at]] for key, (texts, places) in columns.items()}
            # R writes NA for an empty cell.
            row = dict.fromkeys(_HEADINGS, "") | {k: v for k, v in row.items() if v != "NA"}
            if row["name"] and row["type"]:
                fields += _fields(row)
    if not fields:
        raise InputError(f"{source.name} is a data dictionary with no fields. Download it again.")
    return source.name, fields


def _fields(row: Mapping[str, str]) -> Iterator[Field]:
    kind, validation = row["type"].casefold(), row["validation"].casefold()
    field = Field(
        row["name"], row["name"], row["form"], _text(row["label"]), bool(row["branching"])
    )
    choices = _choices(_FIXED_CHOICES.get(kind, row["choices"]))
    if row["identifier"].casefold() in ("y", "yes", "1", "true"):
        field = replace(field, unfit=IDENTIFIERS)
    if kind == "checkbox":
        boxes = (Level((0,), meaning="Unchecked"), Level((1,), meaning="Checked"))
        for one in choices:
            suffix = re.sub(r"[^a-z0-9]", "_", str(one.cells[0]).lower())
            heading = f"{field.heading} (choice={one.meaning})"
            box = replace(field, name=f"{field.name}___{suffix}", heading=heading, levels=boxes)
            if means_missing(one.text):
                box = replace(box, parent=box.name, unfit="as boxes for having no answer")
            yield box
    elif kind in ("radio", "dropdown", "select", *_FIXED_CHOICES):
        unanswered = tuple(one for one in choices if means_missing(one.text) and one.text != "-")
        levels = tuple(one for one in choices if one not in unanswered)
        unfit = "for having only one choice" if len(levels) < 2 else field.unfit
        if len(levels) > _MOST_CHOICES:
            unfit = unfit or f"for having over {_MOST_CHOICES} choices"
        yield replace(field, levels=levels, unanswered=unanswered, unfit=unfit)
    elif kind == "calc" and _ZERO_OR_ONE.fullmatch(" ".join(row["choices"].split())):
        yield replace(field, levels=(Level((0,)), Level((1,))))
    elif kind in ("calc", "slider") or (kind == "text" and _NUMERIC.fullmatch(validation)):
        yield _number(field, row, *((0, 100) if kind == "slider" else (None, None)))
    elif kind == "text":
        timed = validation.startswith(("date", "time"))
        reason = DATES if timed else IDENTIFIERS if validation else UNVALIDATED
        yield replace(field, unfit=field.unfit or reason)
    else:
        yield replace(field, unfit=_NO_VALUES.get(kind, "as fields of an unknown type"))


def _number(field: Field, row: Mapping[str, str], *defaults: float | None) -> Field:
    """A limit that was widened to let in a code, as in "999 = unknown", is no limit."""
    told = f"{field.heading}. {_text(row['note'])}"
    stated = _STATED_CODE.findall(told)
    codes = {int(code): text.strip() for code, text in stated if means_missing(text.strip())}
    codes = {int(code): "unknown" for code in _ASKED_CODE.findall(told)} | codes
    limits = [number(row[key].replace(",", "."), ".") for key in ("low", "high")]
    low, high = (
        default if limit is None else None if limit in codes else plain(limit)
        for limit, default in zip(limits, defaults, strict=True)
    )
    if (low, high) == (0, 1) and row["validation"].startswith("int"):
        field = replace(field, levels=(Level((0,)), Level((1,))))
    unanswered = tuple(Level((code,), meaning=text) for code, text in codes.items())
    return replace(field, low=low, high=high, unanswered=unanswered)


def _choices(text: str) -> list[Level]:
    """From "1, Yes | 0, No". A code is a number only if it prints the same as one."""
    found = {}
    for choice in re.split(r"\||\\n|\n(?= *[\w.-]+,)", text):
        code, _, meaning = (part.strip() for part in choice.partition(","))
        if code:
            cell = int(code) if re.fullmatch(r"0|-?[1-9]\d{0,14}", code, re.ASCII) else code
            found[code] = Level((cell,), meaning=_text(meaning))
    return list(found.values())


def _text(markup: str) -> str:
    return " ".join(html.unescape(_TAG.sub("", markup)).split())

"""Know the columns that REDCap and Qualtrics add to an export, which say nothing of a person."""

import re
from collections.abc import Mapping

from eranos.rawdata.load import Column
from eranos.tables.header import name_key

_REDCAP = re.compile(
    r"(redcap )?(event name|repeat (instrument|instance)|data access group|survey identifier)|"
    r"complete\?.*|survey timestamp"
)
_OF_A_FORM = re.compile(r".+ (complete|timestamp)")
_STATUSES = frozenset(("0", "1", "2", "incomplete", "unverified", "complete"))
_QUALTRICS = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration \(in seconds\)|finished|"
    r"recipient\w+|externalreference|location(latitude|longitude|accuracy)|distributionchannel|"
    r"userlanguage"
)


def from_redcap(columns: Mapping[str, Column]) -> bool:
    keys = {name_key(name): column for name, column in columns.items()}
    if any(key.startswith(("redcap ", "complete?", "repeat instrument")) for key in keys):
        return True
    # A flat export shows itself only by the status of its last form.
    last = next(reversed(keys), "")
    if not (last.endswith(" complete") and _is_status(keys[last])):
        return False
    return "2" in keys[last].labels or next(iter(keys)) == "record id"


def bookkeeping(columns: Mapping[str, Column]) -> dict[str, str]:
    """By such a column, the program that added it."""
    keys = {name: name_key(name) for name in columns}
    if from_redcap(columns):
        return {
            name: "REDCap"
            for name, key in keys.items()
            if _REDCAP.fullmatch(key) or (_OF_A_FORM.fullmatch(key) and _is_status(columns[name]))
        }
    if {"startdate", "responseid"} <= set(keys.values()):
        return {name: "Qualtrics" for name, key in keys.items() if _QUALTRICS.fullmatch(key)}
    return {}


def _is_status(column: Column) -> bool:
    return {text.casefold() for text in column.labels} <= _STATUSES

"""A study's Table 1 and survival curves, as a settlement and its statements store them."""

from typing import Annotated, Literal

from pydantic import Field

from eranos.messages.estimates import Level
from eranos.records import Name, Number, Record

TABLE_FILE, CURVES_FILE = FILE_NAMES = "table1.csv", "curves.csv"
# The name of all patients together. A group's is column=level.
ALL = "all"

Statistic = Literal["count", "share", "mean", "sd", "geometric mean", "missing"]
_Amount = Annotated[Number, Field(ge=0)]
_Part = Annotated[Number, Field(ge=0, le=1)]


class Figure(Record):
    """A cell of Table 1. What the noise leaves open is null."""

    subject: str
    statistic: Statistic
    group: str
    estimate: Number | None
    low: Number | None
    high: Number | None


class Point(Record):
    """A group's survival at a time, which is null once too few are at risk to tell."""

    group: str
    time: _Amount
    survival: _Part | None
    low: _Part | None
    high: _Part | None
    at_risk: _Amount
    at_risk_low: _Amount
    at_risk_high: _Amount


class Comparison(Record):
    """A chi-square test between the groups."""

    name: Literal["log-rank", "proportional hazards"]
    chi_square: _Amount
    freedom: Annotated[int, Field(ge=1)]
    p: _Part


class Description(Record):
    """It rests on so many `sites`. Those `left_out` have a cohort with no first statistics."""

    level: Level
    sites: Annotated[int, Field(ge=0)]
    left_out: tuple[Name, ...] = ()
    figures: tuple[Figure, ...]
    curves: tuple[Point, ...] = ()
    tests: tuple[Comparison, ...] = ()

"""Draft a study from whichever the user has: example rows, or a REDCap data dictionary."""

from collections.abc import Mapping, Sequence

from eranos.errors import warn
from eranos.files import PathLike
from eranos.study.drafting.dictionary import read_dictionary
from eranos.study.drafting.example import from_example
from eranos.study.drafting.redcap import from_dictionary
from eranos.study.drafting.request import Request
from eranos.study.drafting.sheet import Draft
from eranos.study.terms import Study
from eranos.tables.cells import Scalar
from eranos.tables.source import Table


def draft_study(
    example: Table,
    *,
    target: str,
    name: str = "study",
    event: str | None = None,
    positive: Scalar | Sequence[Scalar] | None = None,
    entry: str | None = None,
    count: bool = False,
    exposure: str | None = None,
    features: Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    output: PathLike | None = None,
) -> Study:
    """Guess a study's columns, for a person to edit. A draft from rows is not private.

    Stray rows, missing codes, identifiers, dates and free text are left out, and a warning says
    each thing that was decided. If people have several rows, their id becomes the privacy unit.

    Args:
        example: A table that is public or made up, since the ranges, levels, centers and scales
            are taken from it. Or a REDCap data dictionary, which holds no one's data.
        target: The column to predict: a number, a yes or no, or one of several classes.
        name: The study's name.
        event: The status column, which makes the target a time to an event.
        positive: The cell or cells, of the status or else of the target, that mean the event.
        entry: The column of times at which people come under observation.
        count: Whether the target counts events. An `exposure` implies it.
        exposure: The column with each count's time at risk.
        features: The only columns to take, even if they look like identifiers. From a dictionary,
            it takes forms too.
        ranges: By column, a public range, which makes it a number.
        output: A new file for the draft, with its comments. If the table needs a mapping, that is
            written beside it, as NAME.mapping.toml.

    >>> import pandas as pd, warnings
    >>> example = pd.DataFrame({"rent": [700, 950, 950, 1400], "lift": ["no", "no", "yes", "yes"]})
    >>> with warnings.catch_warnings(action="ignore"):
    ...     study = draft_study(example, target="rent")
    >>> study.target.range, study.features["lift"].levels
    ((500.0, 1600.0), ('no', 'yes'))
    """
    if positive is None:
        positive = []
    elif isinstance(positive, str) or not isinstance(positive, Sequence):
        positive = [positive]
    features = [features] if isinstance(features, str) else features
    asked = Request(target, name, event, positive, entry, count, exposure, features, ranges or {})
    draft = drafted(example, asked)
    study = draft.study
    warn(draft.said(None if output is None else draft.write(output)))
    return study


def drafted(table: Table, asked: Request) -> Draft:
    dictionary = read_dictionary(table)
    return from_dictionary(*dictionary, asked) if dictionary else from_example(table, asked)

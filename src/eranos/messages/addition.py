"""The message by which a party adds columns to releases that it has made."""

from typing import Annotated, Literal

from pydantic import Field

from eranos.messages.base import Hash, Matrix, Message
from eranos.messages.release import Statistics
from eranos.privacy.accounting import MAX_EPSILON
from eranos.records import Name, Positive, digest
from eranos.study.added_columns import Earlier
from eranos.study.columns import Feature

METHOD = "addition"


class Addition(Message):
    """The noised entries that further columns add to one cohort's earlier releases.

    Get one from `add_columns` or `load`.

    Attributes:
        privacy: "dp", or "simulated" if its noise came from a seed.
        party: Who made it.
        cohort: Which of the party's people it is about.
        epsilon: What it cost, taken alone.
        delta: That of the study.
        encoding_hash: That of the study without the added columns.
        features: The added columns, as the wider study declares them.
        lines: By the `key_of` each earlier release, the added coefficients' rows of its wider sum.
            A last column has what shrinking took from each one's sum of squares.

    >>> Addition.load("north-bmi.json").epsilon  # doctest: +SKIP
    0.3555
    """

    _remedy = "Give a file that `eranos add-columns` wrote. Repeating that command is free."

    kind: Literal["addition"]
    privacy: Literal["dp", "simulated"]
    party: Name
    cohort: Name
    epsilon: Annotated[Positive, Field(le=MAX_EPSILON)]
    delta: Annotated[Positive, Field(lt=1)]
    encoding_hash: Hash
    features: Annotated[dict[Name, Feature], Field(min_length=1)]
    lines: Annotated[dict[Hash, Matrix], Field(min_length=1)]

    def __repr__(self) -> str:
        return (
            f"Addition(party={self.party!r}, columns={list(self.features)}, "
            f"epsilon={self.epsilon}, cohort={self.cohort!r})"
        )

    __str__ = __repr__


def key_of(statistics: Statistics) -> str:
    """It stays the same if a release's party is renamed."""
    return digest(statistics.gram.tolist())


def earlier(statistics: Statistics) -> Earlier:
    anchor = statistics.anchor.mean if statistics.anchor else ()
    return Earlier(statistics.noise_scale, statistics.bounds, anchor)

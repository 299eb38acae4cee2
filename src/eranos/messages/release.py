"""The only thing that leaves a party."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from eranos.messages.base import LARGEST, Hash, Matrix, Message, PrivacyLabel
from eranos.privacy.accounting import MAX_EPSILON
from eranos.study.records import Count, Name, Number, Positive, Record, digest
from eranos.tables.cells import Scalar


class Statistics(Record):
    """The noised sum of z z' over clipped rows z = (features, target), and their noised count."""

    noise_scale: Annotated[Number, Field(ge=0, lt=LARGEST)]
    noisy_count: Annotated[Number, Field(gt=-LARGEST, lt=LARGEST)]
    gram: Matrix

    @model_validator(mode="after")
    def _symmetric(self) -> Self:
        if not np.array_equal(self.gram, self.gram.T):
            raise ValueError("must have a square, symmetric gram matrix")
        return self


class Release(Message):
    """One party's noised statistics, and the terms under which it made them.

    Apart from `statistics`, nothing here depends on the party's rows.
    """

    _remedy = "Check the path, or ask the party for it again: repeating a release is free."

    kind: Literal["release"]
    method: Literal["statistics"]
    privacy: PrivacyLabel
    party: Name
    cohort: Name
    round: Count
    sequence: Count
    epsilon: Annotated[Positive, Field(le=MAX_EPSILON)] | None
    delta: Annotated[Positive, Field(lt=1)] | None
    unit: Name | None
    max_rows: Count
    encoding_hash: Hash
    terms_hash: Hash
    terms: dict[str, Scalar]
    statistics: Statistics

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        noised = self.statistics.noise_scale > 0
        if (self.epsilon is not None, self.delta is not None) != (noised, noised):
            raise ValueError("must have noise, epsilon and delta together, or none of them")
        if self.privacy == ("none" if noised else "dp"):
            raise ValueError(f"has privacy {self.privacy!r}, which its noise scale contradicts")
        if self.terms_hash != digest(self.terms):
            raise ValueError("has terms that do not match their hash")
        return self

    def __repr__(self) -> str:
        return (
            f"Release(party={self.party!r}, privacy={self.privacy!r}, epsilon={self.epsilon}, "
            f"cohort={self.cohort!r}, round={self.round})"
        )

    __str__ = __repr__

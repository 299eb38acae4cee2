"""What the mediator's validation rows say, kept for an auditor."""

from typing import Literal

from eranos.bayes.gaussian import Evidence
from eranos.messages.base import Bounded, Matrix, Message
from eranos.study.records import Count


class Validation(Message):
    """Gaussian evidence about the shared coefficients, from so many raw rows. It is not private."""

    kind: Literal["validation"]
    privacy: Literal["none"]
    rows: Count
    precision: Matrix
    shift: tuple[Bounded, ...]

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.precision, self.shift)

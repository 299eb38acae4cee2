"""The accounts of a settlement: a statement for each party, and a summary for the mediator."""

from typing import Literal

from eranos.display.text import paragraph
from eranos.messages.base import Hash, Message, PrivacyLabel
from eranos.study.records import Count, Name, Record

FILE_NAME = "statement.json"

Status = Literal["held", "failed", "taken-on-trust", "not-applicable"]


class Check(Record):
    name: str
    status: Status
    detail: str


class Account(Record):
    """One party's figures. `share` is a fraction and `payment` is money; the rest are nats."""

    name: Name
    epsilon: float | None
    alone: float
    value: float
    share: float
    target_value: float
    reward_value: float
    payment: float | None


class _Accounts(Message):
    privacy: PrivacyLabel
    study: Name
    encoding_hash: Hash
    terms_hash: Hash
    utility: str
    total: float
    pot: float | None
    amendments: tuple[str, ...]
    checks: tuple[Check, ...]


class Statement(Account, _Accounts):
    """What one party is told. `top_value` is the largest value of any party."""

    kind: Literal["statement"]
    party_count: Count
    top_value: float
    rho: float
    summary: tuple[str, ...]

    def __str__(self) -> str:
        checks = (f"{check.name}: {check.status}. {check.detail}" for check in self.checks)
        return "\n\n".join("\n".join(map(paragraph, part)) for part in (self.summary, checks))

    __repr__ = __str__


class FiledAccount(Account):
    """`folder` is the party's name as it appears under parties/."""

    folder: str


class Summary(_Accounts):
    """The contents of settlement.json, for the mediator and an auditor."""

    kind: Literal["settlement"]
    parties: tuple[FiledAccount, ...]
    notes: tuple[str, ...]


class Secret(Message):
    """The seed of a settlement's draws, and a hash of the inputs that it may be used for."""

    kind: Literal["secret"]
    inputs_hash: Hash
    seed: Hash

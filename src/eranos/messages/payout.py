"""What one client of a federated run is told."""

from typing import Annotated, Literal

from eranos.messages.base import WHERE_USED, Message
from eranos.study.records import Count, Name


class ClientStatement(Message):
    """One client's figures, and nothing of another's. They rest on raw updates.

    `rounds` are those that were valued, from 0. `by_round` follows them, where a method has parts.
    """

    kind: Literal["client statement"]
    privacy: Literal["none"]
    name: Name
    method: str
    rounds: tuple[int, ...]
    rounds_joined: int
    client_count: Count
    value: float
    stderr: float
    share: float
    by_round: Annotated[tuple[float, ...] | None, WHERE_USED] = None
    pot: float | None
    payment: float | None
    flagged: bool
    left_out: bool
    summary: tuple[str, ...]

"""Pay for a release of columns. Its neighbors replace one person's columns."""

from collections.abc import Callable
from typing import Any

from eranos.errors import InputError
from eranos.messages.base import Message
from eranos.messages.vertical import Guarantee
from eranos.privacy.accounting import COLUMNS, Event, checked_epsilon, noise_multiplier
from eranos.privacy.budget import Cost, Request
from eranos.privacy.gate import Consent, release_once
from eranos.privacy.ledger import Ledger
from eranos.privacy.slips import Finish, Prepared
from eranos.records import checked_name, validated


def guarantee(epsilon: Any, delta: Any) -> Guarantee:
    terms = {"epsilon": checked_epsilon(epsilon), "delta": delta}
    return validated(Guarantee, terms, "The guarantee is not valid", "Give a delta such as 1e-5.")


def event(noise: Guarantee) -> Event:
    return Event(noise_multiplier(noise.epsilon, noise.delta), neighbors=COLUMNS)


def paid(
    ledger: object, request: Request, noise: Guarantee, prepare: Callable[[], Prepared], yes: bool
) -> bytes:
    if not isinstance(ledger, Ledger):
        raise InputError(
            "Noise that protects people is charged to a ledger. Give ledger=eranos.Ledger(path, "
            "budget=...), in a file that only releases of columns use."
        )
    checked_name(request.cohort, "cohort")
    cost = Cost(event(noise), None, noise.delta)
    return release_once(ledger, request, cost, prepare, study="columns", consent=Consent(yes=yes))


def finished(message: Message) -> Finish:
    """A release of columns carries neither a sequence number nor a revision."""
    content = message.to_bytes()
    return lambda sequence, revision: content

"""Commit a release and its charge together, whatever its method."""

from eranos.messages.release import Release
from eranos.privacy.book import Cost, Request
from eranos.privacy.ledger import Ledger, charge


def charged(draft: Release, ledger: Ledger, request: Request, cost: Cost, study: str) -> Release:
    """The ledger's copy, which is another process's if that made the same request first."""

    def finish(sequence: int) -> bytes:
        return draft.model_copy(update={"sequence": sequence}).to_bytes()

    return Release.from_bytes(charge(ledger, request, cost, study, finish))

"""Judge all the rounds of a training before the first, so that none stops it halfway."""

from collections.abc import Sequence
from dataclasses import replace

from eranos.errors import BudgetError, warn
from eranos.privacy.budget import Cost, Request
from eranos.privacy.gate import Consent
from eranos.privacy.ledger import Ledger, read
from eranos.privacy.slips import Prepared, judged, weak


def check_rounds(
    ledger: Ledger,
    rounds: Sequence[tuple[Request, Cost]],
    rows: Prepared,
    consent: Consent,
    former: str,
) -> None:
    """Raise now if any of several releases of these rows would stop later."""
    book = read(ledger).renamed(former, rounds[0][0])
    first = judged(ledger, book, *rounds[0], rows, correcting=consent.replace)
    placed = [(replace(one, revision=first.request.revision), cost) for one, cost in rounds]
    costs = [cost for request, cost in placed if not book.find(request)]
    cohort, doubts = first.request.cohort, first.doubts
    if costs and (after := book.spent(cohort, *costs)) > book.budget:
        raise BudgetError(
            f"All the rounds would take {first.request.party!r} to epsilon {after:.4g}, past its "
            f"budget of {book.budget:g}. Nothing was charged. Choose a smaller epsilon."
        )
    consent.check(rows.warnings, doubts or list(weak(book, cohort, costs)))
    if len(costs) < len(rounds):
        warn(["Rounds that were made before are reused from the ledger, at no charge."])

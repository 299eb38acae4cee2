"""The one way by which a private release is made: check, read, check again, noise, and charge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from eranos.errors import InputError, warn
from eranos.privacy.budget import Charge, Cost, Request
from eranos.privacy.ledger import Ledger, append, load, read, transaction, upgrade
from eranos.privacy.slips import Prepared, judged, rewriting

_UNSEEN = "Its noise would hide a small change to the table since then, which needs --replace."


@dataclass(frozen=True)
class Consent:
    """What the party has said.

    `replace` says that the table corrects the cohort's earlier one, and `yes` overrides doubts.
    `confirm` is asked about any warnings, and nothing is charged unless it returns true.
    """

    replace: bool = False
    yes: bool = False
    confirm: Callable[[Sequence[str]], bool] | None = None

    def check(self, warnings: Sequence[str], doubts: Sequence[str] = ()) -> None:
        warn(warnings)
        if doubts and not self.yes:
            raise InputError(
                f"{' '.join(doubts)} Nothing was charged. If it is meant, add --yes (yes=True in "
                "Python)."
            )
        warn(doubts)
        if warnings and self.confirm and not self.confirm(warnings):
            raise InputError(
                "The release was stopped over its warnings, and nothing was charged. "
                "Mend the table or the study, or accept the warnings."
            )


def release_once(
    ledger: Ledger,
    request: Request,
    cost: Cost,
    prepare: Callable[[], Prepared],
    *,
    study: str,
    consent: Consent,
    former: str = "",
) -> bytes:
    """Make a release and commit it with its charge, or return the one that was made before.

    The budget is checked before `prepare` reads any row. The same request on the same table gets
    the stored bytes, also if another process made them a moment ago, or under the `former` hash
    of its study.
    """
    book = read(ledger).renamed(former, request)
    if not (stored := book.find(book.current(request))):
        book.admit(request, cost, ledger._name)
    try:
        rows = prepare()
    except InputError as error:
        if not stored or consent.replace:
            raise
        raise InputError(f"{error} {rewriting(ledger, book, stored)}") from None
    verdict = judged(ledger, book, request, cost, rows, correcting=consent.replace)
    if verdict.stored:
        Consent(yes=consent.yes).check((), verdict.doubts)
        text = f"This release was made before, at {verdict.stored.time}. Nothing was charged."
        warn([text if verdict.stored.fingerprint else f"{text} {_UNSEEN}"])
        return verdict.stored.release
    consent.check(rows.warnings, verdict.doubts)
    finish = rows.noised()
    ledger._create()
    with transaction(ledger.path, write=True) as database:
        upgrade(database, ledger.path)
        book = ledger._verified(load(database, ledger.path)).renamed(former, request)
        # Another process may have charged the ledger meanwhile.
        verdict = judged(
            ledger, book, request, cost, rows, correcting=consent.replace, look_around=False
        )
        if not consent.yes:
            Consent().check((), verdict.doubts)
        if verdict.stored:
            return verdict.stored.release
        request, time = verdict.request, datetime.now(UTC).isoformat(timespec="seconds")
        content = finish(book.next_sequence(request), request.revision)
        append(database, Charge(request, cost, study, time, content, rows.keyed(book)))
    return content

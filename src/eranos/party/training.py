"""A party's releases by DP-SGD: a whole run at once, or its rounds of federated averaging.

The ledger is the only record of how far a party has come, so any call can take up a run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from eranos.arrays import Floats
from eranos.devices import checked_device
from eranos.errors import InputError, warn
from eranos.inference.network import Network, network_for
from eranos.messages.release import Release, Update, start_hash
from eranos.messages.shared import weights_for
from eranos.party.charging import charged, checked_ledger
from eranos.party.dp_sgd import Examples, Run, events_for, read_examples, round_epsilon
from eranos.party.intake import Intake
from eranos.privacy.accounting import DP_SGD, checked_epsilon, composed_epsilon
from eranos.privacy.budget import Book, Charge, Request
from eranos.privacy.gate import Consent
from eranos.privacy.ledger import Ledger, read
from eranos.privacy.slips import Prepared
from eranos.privacy.training_rounds import check_rounds
from eranos.records import checked_name
from eranos.study.encoding import Encoding
from eranos.study.hashes import as_formerly
from eranos.study.terms import Study


def trained_release(
    encoding: Encoding,
    data: object,
    ledger: Ledger,
    request: Request,
    consent: Consent,
    *,
    shared: object,
    model: object,
    device: str | None,
    progress: bool,
) -> Release:
    """What `eranos.release` makes. The request's epsilon is the total over any rounds."""
    study, network = encoding.study, network_for(encoding, model)
    number, start, rounds = request.round, network._start, study.model.training.rounds
    checked_device(device)
    if shared is not None:
        number, start = weights_for(study, shared, len(start))
        if request.round not in (1, number):
            raise InputError(f"Those weights start round {number}. Leave --round out.")
    elif rounds == 1 or number > rounds or _was_whole(encoding, ledger, request, consent):
        (event,) = events_for(study, request.epsilon)
        run = Run(encoding, network, request, event, request.epsilon)

        def prepare() -> Prepared:
            examples, intake = read_examples(encoding, data, network)
            return run.prepared(examples, intake, device=device, progress=progress)

        return charged(study, ledger, request, run.cost, prepare, consent)
    elif number > 1:
        raise InputError(
            f"Round {number} starts from the mediator's shared weights. Give their file with "
            f"--from (interim= in Python). For all the steps in one run, give --round {rounds + 1}."
        )
    own = PartyRounds(
        encoding, network, *read_examples(encoding, data, network), ledger, request, consent,
        device, progress,
    )  # fmt: skip
    own.check(number)
    made = own.release(number, start)
    if number == 1:
        warn([
            f"This is round 1 of the study's {rounds}, with its part of the steps and of the "
            "epsilon. Make each later one with --from (interim= in Python) and the same epsilon, "
            "or all of them with `eranos train`."
        ])  # fmt: skip
    return made


@dataclass(frozen=True, eq=False)
class PartyRounds:
    """One party's part in federated averaging. `request` has its total epsilon.

    Its first release pays for a noisy count, in whichever round that is. A round that it misses
    costs nothing.
    """

    encoding: Encoding
    network: Network
    examples: Examples
    intake: Intake
    ledger: Ledger
    request: Request
    consent: Consent
    device: str | None = None
    progress: bool = False

    def check(self, first: int) -> None:
        """Raise now if any round from `first` to the last would stop at the gate."""
        book, study = _book(self.encoding, self.ledger, self.request), self.encoding.study
        correcting, made = self._correcting(book), self._made(book)
        if first > 1 and not (made or correcting):
            self._check_no_other_run(book)
        runs = [
            made[number][0] if number in made else self._run(number, number == first and not made)
            for number in range(first, study.model.training.rounds + 1)
        ]
        if runs:
            check_rounds(
                self.ledger, [(one.request, one.cost) for one in runs],
                runs[0].prepared(self.examples, self.intake),
                replace(self.consent, replace=correcting), as_formerly(study).encoding_hash,
            )  # fmt: skip

    def stored(self) -> dict[int, bytes]:
        """The releases that the ledger has of this run, by round."""
        made = self._made(_book(self.encoding, self.ledger, self.request))
        return {number: charge.release for number, (_, charge) in made.items()}

    def release(self, number: int, start: Floats) -> Release:
        """That round's, after `check`. One that is stored is never trained again."""
        made = self._stored_or_new(number, start)
        if _update(made).start != start_hash(start):
            raise InputError(
                f"The ledger of {made.party!r} holds round {number} of a run with other parties or "
                "epsilons, which started from other weights. Nothing was charged. Resume that run, "
                "or train anew from round 1 at another epsilon for this party."
            )
        return made

    def _stored_or_new(self, number: int, start: Floats) -> Release:
        book = _book(self.encoding, self.ledger, self.request)
        correcting, made = self._correcting(book), self._made(book)
        if number in made:
            return Release.from_bytes(made[number][1].release)
        earlier = _update(Release.from_bytes(made[min(made)][1].release)) if made else None
        del book, made  # they hold every earlier release, and training needs the memory
        run = self._run(number, earlier is None)
        rows = run.prepared(
            self.examples, self.intake, start, earlier, device=self.device, progress=self.progress
        )
        # `check` has put the table's warnings and doubts to the party, once for all rounds.
        return charged(
            self.encoding.study, self.ledger, run.request, run.cost,
            lambda: replace(rows, warnings=(), doubts=()), Consent(correcting, self.consent.yes),
        )  # fmt: skip

    @cached_property
    def _runs(self) -> tuple[Run, Run]:
        """A round that pays for the count, and one that does not."""
        study, total = self.encoding.study, self.request.epsilon
        events = events_for(study, total, study.model.training.rounds)

        def run(index: int) -> Run:
            request = replace(self.request, epsilon=round_epsilon(study, events, index, total))
            return Run(self.encoding, self.network, request, events[index], total)

        return run(0), run(-1)

    def _run(self, number: int, counted: bool) -> Run:
        run = self._runs[0 if counted else 1]
        return replace(run, request=replace(run.request, round=number))

    def _made(self, book: Book) -> dict[int, tuple[Run, Charge]]:
        if self._correcting(book):
            return {}
        numbers = range(1, self.encoding.study.model.training.rounds + 1)
        runs = (self._run(number, counted) for number in numbers for counted in (True, False))
        found = ((run, book.find(book.current(run.request))) for run in runs)
        return {run.request.round: (run, charge) for run, charge in found if charge}

    def _correcting(self, book: Book) -> bool:
        """Whether the table is a correction that no round has been charged for yet."""
        current = book.current(self.request)
        if not (self.consent.replace and current.revision):
            return self.consent.replace
        last = book.of_table(current)[-1].fingerprint
        return not last or last.table != self.intake.fingerprint.keyed(book.key).table

    def _check_no_other_run(self, book: Book) -> None:
        """A mistyped epsilon would pass for joining late, and pay for the rounds again."""
        study, steps = self.encoding.study, self._runs[0].event.steps
        own = [one for one in book.of_table(book.current(self.request)) if _is_first(one, steps)]
        if own:
            first = own[-1].cost.event
            later = [replace(first, count_multiplier=None)] * (study.model.training.rounds - 1)
            raise InputError(
                f"The ledger has rounds of this study at a total epsilon of about "
                f"{composed_epsilon([first, *later], study.privacy.delta):.2g}, not "
                f"{self.request.epsilon:g}. Nothing was charged. Give the same epsilon as then."
            )


def party_rounds(
    study: Study,
    data: object,
    *,
    party: str,
    epsilon: float,
    ledger: Ledger,
    cohort: str,
    model: object,
    device: str | None,
    progress: bool,
    confirm: Callable[[Sequence[str]], bool] | None,
    correcting: bool,
    yes: bool,
) -> PartyRounds:
    """From a user's arguments. The rows are read here, once for all the rounds."""
    encoding, cohort = Encoding.of(study), checked_name(cohort, "cohort")
    request = Request(study.encoding_hash, party, cohort, 1, DP_SGD, checked_epsilon(epsilon))
    ledger, network = checked_ledger(ledger), network_for(encoding, model)
    checked_device(device)
    return PartyRounds(
        encoding, network, *read_examples(encoding, data, network), ledger, request,
        Consent(correcting, yes, confirm), device, progress,
    )  # fmt: skip


def _is_first(charge: Charge, steps: int) -> bool:
    event = charge.cost.event
    return charge.request.method == DP_SGD and event.steps == steps and bool(event.count_multiplier)


def _was_whole(encoding: Encoding, ledger: Ledger, request: Request, consent: Consent) -> bool:
    """Version 0.1.0 took all the steps at once, whatever the rounds. That release repeats."""
    book = _book(encoding, ledger, request)
    stored = book.find(book.current(request))
    return bool(stored) and not consent.replace


def _book(encoding: Encoding, ledger: Ledger, request: Request) -> Book:
    return read(ledger).renamed(as_formerly(encoding.study).encoding_hash, request)


def _update(release: Release) -> Update:
    assert release.update
    return release.update

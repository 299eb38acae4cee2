"""Take the releases in, see who is missing, and settle."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from werkzeug.wrappers import Response

import eranos
from eranos.app.folders import file_name
from eranos.app.forms import Done, FieldErrors, Form, submit
from eranos.app.jobs import Cancelled
from eranos.app.mediator.folder import Mediator
from eranos.app.mediator.results import audited
from eranos.app.mediator.trials import money
from eranos.app.pages import blueprint, number_of, page
from eranos.display.text import counted
from eranos.errors import InputError
from eranos.files import read_bytes, write_bytes
from eranos.mediator.admission import awaits_refining, by_party, check_release, deliberate
from eranos.messages.release import Release, current
from eranos.messages.signing import SUFFIX, release_id
from eranos.messages.statement import SUMMARY, Summary
from eranos.network.signing import load_all
from eranos.report.writing import save_with_pages
from eranos.study.encoding import Encoding

pages = blueprint("settling", Mediator)


@pages.get("/releases")
def releases(folder: Mediator) -> str:
    if not folder.study_file.exists():
        return page(folder, "releases")
    everything, rounds = [*folder.settled, *folder.pending.values()], folder.rounds
    return page(
        folder, "releases", parties=list(_parties(folder)), number=_next(folder),
        early=awaits_refining(folder.study, everything),
        amended=deliberate(folder.study, everything),
        left_out=(rounds and Summary.load(rounds[-1] / SUMMARY).left_out) or (),
        words=_command(folder, None, [], [], amended=False),
    )  # fmt: skip


@pages.post("/releases")
def take(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        form.file("releases")
        signatures = {p.name: p for p in form.files["releases"] if p.name.endswith(SUFFIX)}
        taken, refused = 0, []
        for path in (one for one in form.files["releases"] if one.name not in signatures):
            try:
                take_in(folder, Release.load(path), signatures.get(path.name + SUFFIX))
                taken += 1
            except InputError as error:
                refused.append(str(error))
        if refused:
            others = f" The other {counted(taken, 'file')} came in." * bool(taken)
            raise FieldErrors({"releases": " ".join(refused) + others})
        return Done(f"{counted(taken, 'release')} came in.")

    return submit(folder, "releases", "Reading the releases", work)


@pages.post("/remove")
def remove(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        for path in (one for one in folder.pending if one.name == form.text("file")):
            for file in (path, path.with_name(path.name + SUFFIX)):
                if file.exists():
                    (folder.path / "put-aside").mkdir(exist_ok=True)
                    file.replace(folder.path / "put-aside" / file.name)
        return Done("The release is put aside, and will not be settled.")

    return submit(folder, "releases", "Putting it aside", work)


@pages.post("/expected")
def expect(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        known, names = folder.expected, (one.strip() for one in form.text("names").split(";"))
        folder.note(parties={name: known.get(name) for name in names if name})
        return Done(forget=True)

    return submit(folder, "releases", "Saving the list", work)


@pages.post("/settle")
def settle(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        # Sent again, the form would pay its pot again in a further round.
        if form.text("round") != str(number := _next(folder)):
            return Done("That round is settled already, and was paid once.", "results", forget=True)
        pot, amended, previous = money(form), form.ticked("amended"), folder.rounds[-1:]
        if not (folder.pending or (previous and (pot or amended))):
            raise InputError("There is nothing new to settle. Add a release, or a pot.")
        without, readmit = (
            [name for key, name in form.typed.items() if key.startswith(f"{kind}-")]
            for kind in ("without", "readmit")
        )
        words = _command(folder, pot, without, readmit, amended=amended)
        loaded, signatures = load_all(list(folder.pending), folder.study)
        found = eranos.settle(
            folder.study, loaded, pot=pot, previous=previous[0] if previous else None,
            without=without, readmit=readmit, amended=amended, progress=True,
        )  # fmt: skip
        save_with_pages(found, output := folder.path / f"round-{number}", signatures)
        folder.note(**{f"command {output.name}": words})
        # The round stands, and its page offers the audit again.
        with suppress(Cancelled):
            audited(folder, output)
        return Done(f"Round {number} is settled.", "results", forget=True)

    return submit(folder, "releases", "Settling", work)


def take_in(folder: Mediator, release: Release, signature: Path | None = None) -> None:
    """The same release again changes nothing."""
    check_release(Encoding.of(folder.study), release, amended=True)
    name = f"{file_name(release.party)}-round-{release.round}-{release_id(release)[:8]}"
    release.save(path := folder.inbox / f"{name}.json")
    if signature:
        write_bytes(path.with_name(path.name + SUFFIX), read_bytes(signature))


def _next(folder: Mediator) -> int:
    return number_of(folder.rounds[-1]) + 1 if folder.rounds else 1


def _parties(folder: Mediator) -> Iterator[dict[str, Any]]:
    """A party is missing if it has sent nothing, or no second release once those are asked for."""
    pending, expected = folder.pending, folder.expected
    sent = by_party([*folder.settled, *pending.values()])
    for name in {**expected, **sent}:
        own = current(sent.get(name, []))
        unrefined = {r.cohort for r in own if r.awaits_refining} - {
            r.cohort for r in own if r.anchor
        }
        settled = any(one.party == name for one in folder.settled)
        missing = "first" if not own else "second" if settled and unrefined else None
        files = {path.name: one for path, one in pending.items() if one.party == name}
        unknown = bool(expected) and name not in expected
        yield {"name": name, "missing": missing, "pending": files, "unknown": unknown}


def _command(
    folder: Mediator, pot: str | None, without: list[str], readmit: list[str], *, amended: bool
) -> list[str]:
    words = ["eranos", "settle", folder.study_file, *folder.pending, *["--amended"] * amended]
    flags = {"previous": folder.rounds[-1:], "pot": [pot] * bool(pot), "without": without}
    for flag, values in (flags | {"readmit": readmit}).items():
        words += [word for value in values for word in (f"--{flag}", value)]
    return [*map(str, words), "-o", str(folder.path / f"round-{_next(folder)}")]

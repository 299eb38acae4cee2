"""Review a release, confirm it once, and save it or send it to the mediator's service."""

import json
import re
import secrets
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import ROUND_CEILING
from pathlib import Path
from typing import Any

from flask import abort
from werkzeug.wrappers import Response

import eranos
from eranos.app.forms import Done, FieldErrors, Form, submit
from eranos.app.pages import blueprint, download, page
from eranos.app.party.folder import Made, Party, key_file
from eranos.app.party.privacy import Choice, in_total, spending
from eranos.display.lookalikes import alike
from eranos.display.text import quoted
from eranos.errors import EranosWarning, InputError
from eranos.files import read_bytes, write_bytes
from eranos.messages.release import FILE_NAME as INTERIM
from eranos.messages.signing import Key
from eranos.privacy.accounting import Event, noise_multiplier
from eranos.privacy.budget import Cost
from eranos.privacy.ledger import read
from eranos.privacy.slips import weak
from eranos.study.terms import Study

pages = blueprint("releasing", Party)
_CERTIFICATE = "certificate.pem"
_OUTDATED = "That review is over, so nothing more was charged. This is how things stand now."


@pages.post("/review")
def review(folder: Party) -> Response:
    def work(form: Form) -> Done:
        chosen = Choice.of(folder, form)
        if (after := spending(folder, chosen))["over"]:
            raise FieldErrors({"epsilon": _too_much(chosen, after)})
        asked = {"ledger": str(chosen.ledger), "budget": chosen.budget, "cohort": chosen.cohort}
        asked |= {"epsilon": chosen.each, "replace": chosen.replace}
        return _reviewed(folder, asked, list(_doubts(folder, chosen, after)), after["after"])

    return submit(folder, "privacy", "Preparing the review", work, rows=_rows(folder))


@pages.post("/review-second")
def review_second(folder: Party) -> Response:
    def work(_: Form) -> Done:
        if not (folder.to_refine and folder.verified and folder.ledger):
            return Done("No second release is awaited now.", "release")
        ledger = folder.ledgers_folder / folder.ledger.path.name
        asked = {"ledger": str(ledger), "cohort": folder.to_refine}
        asked["interim"] = str(folder.verified / INTERIM)
        # The party's own file is the way out if the copy is damaged.
        with suppress(InputError):
            return _reviewed(folder, asked | {"copy": folder.unrefined[folder.to_refine].path.stem})
        return _reviewed(folder, asked)

    return submit(folder, "release", "Preparing the review", work, rows=_rows(folder))


@pages.get("/release")
def release(folder: Party) -> str:
    pending = _pending(folder)
    return page(
        folder, "release", review=pending, key=_key(folder), key_file=key_file(folder.name),
        contents=pending and json.dumps(pending["contents"], indent=2).splitlines(),
        words=pending and _command(folder, pending), sent=folder.notes.get("sent", {}),
        certificate=_certificate(folder),
    )  # fmt: skip


@pages.post("/confirm")
def confirm(folder: Party) -> Response:
    def work(form: Form) -> Done:
        pending = _pending(folder)
        if not pending or form.text("review") != pending["id"]:
            return Done(_OUTDATED, forget=True)
        meant = [f"meant-{pending['id']}-{at}" for at in range(len(pending["doubts"]))]
        if unmet := [name for name in meant if not form.ticked(name)]:
            raise FieldErrors(dict.fromkeys(unmet, "Mend this first, or tick that it is meant."))
        asked = pending["asked"]
        if "interim" not in asked and folder.study.rounds > 1:
            folder.copy_table()
        try:
            # The review has shown them all.
            with warnings.catch_warnings(action="ignore", category=EranosWarning):
                eranos.release(
                    folder.study, _source(folder, asked).table, **_keywords(folder, asked),
                    yes=bool(pending["doubts"]),
                )  # fmt: skip
        finally:
            folder.drop_copies()
        folder.note(review=None, **{"typed review": None})
        if "interim" not in asked:
            folder.note(released=folder.stamp)
        return Done("The release is made, and charged. It has not left this computer.", forget=True)

    return submit(folder, "release", "Making the release", work, rows=_rows(folder))


@pages.post("/discard")
def discard(folder: Party) -> Response:
    def work(_: Form) -> Done:
        folder.note(review=None)
        return Done("Nothing was charged.", "release" if folder.to_refine else "privacy")

    return submit(folder, "release", "Going back", work)


@pages.get("/releases/<int:number>")
def save(folder: Party, number: int) -> Response:
    made = _made(folder, number) or abort(404)
    return download(made.charge.release, made.download_name)


@pages.get("/releases/<int:number>/signature")
def save_signature(folder: Party, number: int) -> Response:
    made, key = _made(folder, number) or abort(404), _key(folder) or abort(404)
    return download(eranos.network.sign(made.path, key), f"{made.download_name}.sig")


@pages.post("/key")
def set_key(folder: Party) -> Response:
    def work(form: Form) -> Done:
        path, given = key_file(folder.name), form.files.get("key")
        if not given and path.exists():
            raise FieldErrors({"key": "You have a key. To use another, choose its file."})
        try:
            key = Key.load(given[0]) if given else Key.generate()
        except InputError as error:
            raise FieldErrors({"key": str(error)}) from None
        if path.exists():
            # Another study may list it.
            path.rename(path.with_suffix(f".earlier-{secrets.token_hex(4)}.key"))
        key.save(path)
        return Done()

    return submit(folder, "release", "Keeping your key", work)


@pages.post("/send")
def send(folder: Party) -> Response:
    def work(form: Form) -> Done:
        url, key, ca = service(folder, form)
        sent = folder.notes.get("sent", {})
        for made in (one for one in folder.made if one.current):
            receipt = eranos.network.send(made.release, url, key, study=folder.study, ca=ca)
            folder.note(sent=(sent := sent | {made.path.name: receipt.round}))
        return Done("The mediator's service has your release.")

    return submit(folder, "release", "Sending", work)


def service(folder: Party, form: Form) -> tuple[str, Key, Path | None]:
    """The address that was typed, the party's key, and any certificate to trust."""
    url = form.text("url", needed="Give the address that the mediator told you.")
    if not (key := _key(folder)):
        raise InputError("The service knows you by a key. Make or open yours under “Release”.")
    for path in form.files.get("certificate", ()):
        write_bytes(folder.path / _CERTIFICATE, read_bytes(path))
    folder.note(url=url)
    return url, key, _certificate(folder)


def _certificate(folder: Party) -> Path | None:
    return path if (path := folder.path / _CERTIFICATE).exists() else None


def _key(folder: Party) -> Key | None:
    return Key.load(path) if (path := key_file(folder.name)).exists() else None


def _too_much(chosen: Choice, after: dict[str, Any]) -> str:
    budget = f"budget of {after['budget']:g}"
    if chosen.budget:
        return f"That is past the new ledger's {budget}. Choose less, or give it a larger budget."
    if not after["most"]:
        return f"These people's {budget} is spent. Nothing more about them can be released."
    return (
        f"That would bring these people to {after['after']:.3g}, past their {budget}. Choose "
        f"{after['most']:g} or less."
    )


def _doubts(folder: Party, chosen: Choice, after: dict[str, Any]) -> Iterator[str]:
    """What the gate cannot see, since it judges one release, and ledgers of one name."""
    book, terms = read(chosen.opened()), folder.study.privacy
    cost = Cost(Event(noise_multiplier(chosen.each, terms.delta)), terms.unit, terms.delta)
    if not any(weak(book, chosen.cohort, [cost])):
        yield from weak(book, chosen.cohort, [cost] * folder.study.rounds)
    if after["starved"]:
        yield (
            f"This would leave too little of these people's budget for the second round of "
            f"{quoted(after['starved'])}. Make that release first, or choose a smaller epsilon."
        )
    charges = (one for path in folder.ledgers for one in read(eranos.Ledger(path)).charges)
    others = {one.request.party for one in charges if not alike(one.request.party, folder.name)}
    if others and not book.charges:
        yield (
            f"This starts a new budget, and you have released under the name "
            f"{quoted(sorted(others))} before. If any of these people were in those tables, "
            "choose their ledger under “Who pays”: a second would forget what they have spent."
        )


def _over_all_rounds(study: Study, doubt: str) -> str:
    """The gate advises an epsilon for one round, and the page's field takes their total."""

    def total(found: re.Match[str]) -> str:
        both = in_total(study, float(found[1]), ROUND_CEILING)
        return f"{found[0]} in each round, which is {both:g} over both"

    return re.sub(r"an epsilon of (\d+(?:\.\d+)?)", total, doubt) if study.rounds > 1 else doubt


def _source(folder: Party, asked: dict[str, Any]) -> Party:
    """The folder whose table is read. A release from the command line left no copy."""
    copy = folder.copy_for(asked["copy"]) if "copy" in asked else folder
    return copy if copy.file_in("data") else folder


def _made(folder: Party, number: int) -> Made | None:
    return folder.made[number - 1] if 1 <= number <= len(folder.made) else None


def _rows(folder: Party) -> int:
    return int(folder.checked["rows"]) if folder.checked else 0


def _keywords(folder: Party, asked: dict[str, Any]) -> dict[str, Any]:
    ledger = eranos.Ledger(asked["ledger"], budget=asked.get("budget"), defer=True)
    others = {key: one for key, one in asked.items() if key not in ("budget", "copy")}
    return others | {"party": folder.name, "ledger": ledger}


def _state(folder: Party) -> list[object]:
    """What a review rests on. Any ledger's new charge may raise a doubt that it did not show."""
    charges = [len(read(eranos.Ledger(path)).charges) for path in folder.ledgers]
    return [folder.stamp, folder.study.terms_hash, charges, str(folder.verified)]


def _reviewed(
    folder: Party, asked: dict[str, Any], more: Sequence[str] = (), in_all: float | None = None
) -> Done:
    """With `more` doubts, and what the cohort will have spent `in_all` after the last round."""
    folder.note(review=None)
    state, table = _state(folder), _source(folder, asked).table
    found = eranos.preview_release(folder.study, table, **_keywords(folder, asked))
    if found.repeat:
        return Done("This release was made before. Nothing more is charged.", "release")
    doubts = [*(_over_all_rounds(folder.study, one) for one in found.doubts), *more]
    shown = found.to_dict() | {"doubts": doubts, "in_all": in_all, "file": Path(table.path).name}
    folder.note(review=shown | {"asked": asked, "state": state, "id": secrets.token_hex(8)})
    return Done(page="release")


def _pending(folder: Party) -> dict[str, Any] | None:
    found = folder.notes.get("review")
    return found if found and found["state"] == _state(folder) else None


def _command(folder: Party, pending: dict[str, Any]) -> list[object]:
    asked = pending["asked"]
    words = ["eranos", "release", folder.study_file, *_source(folder, asked).table_words]
    words += ["--party", folder.name]
    flags = {"ledger": "ledger", "budget": "budget", "epsilon": "epsilon", "interim": "from"}
    words += [w for key, flag in flags.items() if asked.get(key) for w in (f"--{flag}", asked[key])]
    words += ["--cohort", asked["cohort"], *["--replace"] * asked.get("replace", False)]
    output = folder.path / "releases" / f"release-{len(folder.made) + 1}.json"
    return [*words, *["--yes"] * bool(pending["doubts"]), "-o", output]

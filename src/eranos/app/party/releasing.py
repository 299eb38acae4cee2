"""Review a release, confirm it once, and save it or send it to the mediator's service."""

import json
import secrets
import warnings
from pathlib import Path
from typing import Any

from flask import abort
from werkzeug.wrappers import Response

import eranos
from eranos.app.forms import Done, FieldErrors, Form, submit
from eranos.app.pages import blueprint, download, page
from eranos.app.party.folder import Made, Party
from eranos.app.party.privacy import Choice, spending
from eranos.errors import EranosWarning, InputError
from eranos.files import read_bytes, write_bytes
from eranos.messages.base import folder_name
from eranos.messages.release import FILE_NAME as INTERIM
from eranos.messages.signing import Key
from eranos.privacy.ledger import read

pages = blueprint("releasing", Party)
_OUTDATED = "That review is over, so nothing more was charged. This is how things stand now."


@pages.post("/review")
def review(folder: Party) -> Response:
    def work(form: Form) -> Done:
        chosen = Choice.of(folder, form)
        if (after := spending(folder, chosen))["over"]:
            text = f"That would bring these people to {after['after']:.3g}, past their budget"
            raise FieldErrors({"epsilon": f"{text} of {after['budget']:g}. Choose less."})
        asked = {"ledger": str(chosen.ledger), "budget": chosen.budget, "cohort": chosen.cohort}
        return _reviewed(folder, asked | {"epsilon": chosen.each, "replace": chosen.replace})

    return submit(folder, "privacy", "Preparing the review", work, rows=_rows(folder))


@pages.post("/review-second")
def review_second(folder: Party) -> Response:
    def work(_: Form) -> Done:
        if not (folder.to_refine and folder.verified and folder.ledger):
            return Done("No second release is awaited now.", "release")
        ledger = folder.ledgers_folder / folder.ledger.path.name
        asked = {"ledger": str(ledger), "cohort": folder.to_refine}
        return _reviewed(folder, asked | {"interim": str(folder.verified / INTERIM)})

    return submit(folder, "release", "Preparing the review", work, rows=_rows(folder))


@pages.get("/release")
def release(folder: Party) -> str:
    pending = _pending(folder)
    return page(
        folder, "release", review=pending, key=_key(folder), key_file=key_file(folder),
        contents=pending and json.dumps(pending["contents"], indent=2).splitlines(),
        words=pending and _command(folder, pending), sent=folder.notes.get("sent", {}),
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
        # The review has shown them all.
        with warnings.catch_warnings(action="ignore", category=EranosWarning):
            eranos.release(
                folder.study, folder.table, **_keywords(folder, pending["asked"]),
                yes=bool(pending["doubts"]),
            )  # fmt: skip
        folder.note(review=None, **{"typed review": None})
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
        if not _key(folder):
            given = form.files.get("key")
            (Key.load(given[0]) if given else Key.generate()).save(key_file(folder))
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
    certificate = folder.path / "certificate.pem"
    for path in form.files.get("certificate", ()):
        write_bytes(certificate, read_bytes(path))
    folder.note(url=url)
    return url, key, certificate if certificate.exists() else None


def key_file(folder: Party) -> Path:
    """One for each name, since a study lists its members' keys before anyone opens it."""
    return Path("keys", f"{folder_name(folder.name)}.key")


def _key(folder: Party) -> Key | None:
    return Key.load(key_file(folder)) if key_file(folder).exists() else None


def _made(folder: Party, number: int) -> Made | None:
    return folder.made[number - 1] if 1 <= number <= len(folder.made) else None


def _rows(folder: Party) -> int:
    return int(folder.checked["rows"]) if folder.checked else 0


def _keywords(folder: Party, asked: dict[str, Any]) -> dict[str, Any]:
    ledger = eranos.Ledger(asked["ledger"], budget=asked.get("budget"), defer=True)
    others = {key: one for key, one in asked.items() if key != "budget"}
    return others | {"party": folder.name, "ledger": ledger}


def _state(folder: Party) -> list[object]:
    """What a review rests on. Any ledger's new charge may raise a doubt that it did not show."""
    charges = [len(read(eranos.Ledger(path)).charges) for path in folder.ledgers]
    return [folder.stamp, charges, str(folder.verified)]


def _reviewed(folder: Party, asked: dict[str, Any]) -> Done:
    folder.note(review=None)
    state = _state(folder)
    found = eranos.preview_release(folder.study, folder.table, **_keywords(folder, asked))
    if found.repeat:
        return Done("This release was made before. Nothing more is charged.", "release")
    folder.note(
        review=found.to_dict() | {"asked": asked, "state": state, "id": secrets.token_hex(8)}
    )
    return Done(page="release")


def _pending(folder: Party) -> dict[str, Any] | None:
    found = folder.notes.get("review")
    return found if found and found["state"] == _state(folder) else None


def _command(folder: Party, pending: dict[str, Any]) -> list[object]:
    asked = pending["asked"]
    words = ["eranos", "release", folder.study_file, *folder.table_words, "--party", folder.name]
    flags = {"ledger": "ledger", "budget": "budget", "epsilon": "epsilon", "interim": "from"}
    words += [w for key, flag in flags.items() if asked.get(key) for w in (f"--{flag}", asked[key])]
    words += ["--cohort", asked["cohort"], *["--replace"] * asked.get("replace", False)]
    output = folder.path / "releases" / f"release-{len(folder.made) + 1}.json"
    return [*words, *["--yes"] * bool(pending["doubts"]), "-o", output]

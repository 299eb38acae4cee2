"""Try the study before anyone spends privacy: a plan from row counts, and a simulation on rows."""

import re
from pathlib import Path
from typing import Any

from werkzeug.wrappers import Response

import eranos
from eranos.app.folders import table_file, table_flags
from eranos.app.forms import Done, FieldErrors, Form, kept, submit
from eranos.app.mediator.folder import Mediator
from eranos.app.mediator.rewording import in_a_report
from eranos.app.pages import blueprint, download, page, report
from eranos.errors import InputError
from eranos.messages.pages import FILE_NAME as REPORT
from eranos.records import name_problem
from eranos.tables.cells import label

pages = blueprint("trials", Mediator)
_BLANK_PARTIES, _FEWEST_ROWS = 2, 4


@pages.get("/plan")
def show_plan(folder: Mediator) -> str:
    parties = list(folder.expected.items()) if folder.study_file.exists() else []
    sent = kept(folder, "plan")
    typed = sum(key.startswith("party-") and bool(sent.text(key)) for key in sent.typed)
    if not sent.errors:
        # The list of parties may have changed under Releases since.
        sent = Form({key: sent.typed[key] for key in ("epsilon", "pot") if key in sent.typed})
    rows = max(max(len(parties), typed) + _BLANK_PARTIES, _FEWEST_ROWS)
    rows = max(rows, sum(key.startswith("party-") for key in sent.typed))
    parties += [("", None)] * (rows - len(parties))
    return page(folder, "plan", plan=sent, parties=parties, **_shown(folder, "plan"))


@pages.post("/plan")
def plan(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        rows, output = _parties(form), folder.path / "plan"
        epsilon, pot = form.positive("epsilon"), money(form)
        folder.note(parties=rows)
        found = eranos.plan(folder.study, rows, epsilon=epsilon, pot=pot, progress=True)
        found.save(output)
        eranos.write_report(found, output)
        words = ["eranos", "plan", folder.study_file, "--epsilon", label(epsilon)]
        words += [word for name, count in rows.items() for word in ("--rows", f"{name}={count}")]
        words += [*["--pot", pot] * bool(pot), "-o", output]
        folder.note_on(folder.study_file, "plan", list(map(str, words)))
        return Done()

    return submit(folder, "plan", "Planning", work)


@pages.get("/ethics.html")
def ethics(folder: Mediator) -> Response:
    return download(folder.path / "plan/ethics.html", "ethics.html")


@pages.get("/simulate")
def show_simulation(folder: Mediator) -> str:
    return page(folder, "simulate", file=_rows(folder), **_shown(folder, "simulation"))


@pages.post("/simulate")
def simulate(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        known = _rows(folder)
        path = known if known and not form.files else folder.keep(form.file("table"), "rows")
        dialect, mapping = form.dialect, None
        if path == folder.file_in("example"):
            dialect = dialect if any(dialect.values()) else folder.notes["example"]["dialect"]
            mapping = folder.mapping_file if folder.mapping_file.exists() else None
        by, output = form.text("by") or None, folder.path / "simulation"
        parties = None if by else form.count("parties")
        epsilon, repeats = form.positive("epsilon"), form.count("repeats")
        try:
            found = eranos.simulate(
                folder.study, table_file(path, dialect, mapping), by=by, parties=parties,
                epsilon=epsilon, repeats=repeats, rng=0, progress=True,
            )  # fmt: skip
        except InputError as error:
            raise _beside_its_field(error, by) from None
        found.save(output)
        eranos.write_report(found, output)
        words = ["eranos", "simulate", folder.study_file, path, *table_flags(dialect, mapping)]
        words += ["--by", by] if by else ["--parties", parties]
        words += ["--epsilon", label(epsilon), "--repeats", repeats, "--seed", 0, "-o", output]
        folder.note_on(folder.study_file, "simulation", list(map(str, words)))
        return Done()

    return submit(folder, "simulate", "Simulating", work)


def money(form: Form) -> str | None:
    """The pot as it is paid, to the cent. A mark before three digits could be either kind."""
    if not (text := form.text("pot")):
        return None
    if not re.fullmatch(r"\d+([.,]\d\d?)?", text):
        raise FieldErrors({"pot": "Give an amount such as 10000 or 2500.50, with no other marks."})
    return text.replace(",", ".") if text.strip("0.,") else None


def _shown(folder: Mediator, name: str) -> dict[str, Any]:
    """A report, and whether the study has changed since these pages made it."""
    words = folder.noted_on(folder.study_file, name)
    stale = name in folder.notes and not words
    found = in_a_report(report(folder.path / name / REPORT))
    return {"found": found, "words": words, "stale": stale}


def _beside_its_field(error: InputError, by: str | None) -> InputError:
    """Only a party's pages have a mapping."""
    said = re.sub(r"[A-Z][^.]*--mapping[^.]*\.$", "Correct the name, or the file.", str(error))
    return FieldErrors({"by": said}) if f"no column {by!r}" in said else InputError(said)


def _rows(folder: Mediator) -> Path | None:
    example = folder.notes.get("example")
    has_rows = example and not example["dictionary"]
    return folder.file_in("rows") or (folder.file_in("example") if has_rows else None)


def _parties(form: Form) -> dict[str, int]:
    rows: dict[str, int] = {}
    for key in (key for key in form.typed if key.startswith("party-")):
        if not (name := form.text(key)):
            continue
        if problem := name_problem(name) or (name in rows and "is given twice"):
            raise FieldErrors({key: f"The name {problem}."})
        rows[name] = form.count(key.replace("party", "rows"))
    if not rows:
        raise FieldErrors({"party-0": "Name the parties, each with its rough number of rows."})
    return rows

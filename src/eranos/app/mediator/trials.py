"""Try the study before anyone spends privacy: a plan from row counts, and a simulation on rows."""

import re

from werkzeug.wrappers import Response

import eranos
from eranos.app.folders import table_file, table_flags
from eranos.app.forms import Done, FieldErrors, Form, submit
from eranos.app.mediator.folder import Mediator
from eranos.app.pages import blueprint, download, page, report
from eranos.messages.pages import FILE_NAME as REPORT
from eranos.records import name_problem

pages = blueprint("trials", Mediator)
_BLANK_PARTIES = 3


@pages.get("/plan")
def show_plan(folder: Mediator) -> str:
    parties = list(folder.expected.items()) if folder.study_file.exists() else []
    return page(
        folder, "plan", parties=parties + [("", None)] * _BLANK_PARTIES,
        found=report(folder.path / "plan" / REPORT), words=folder.notes.get("plan"),
    )  # fmt: skip


@pages.post("/plan")
def plan(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        rows, output = _parties(form), folder.path / "plan"
        epsilon, pot = form.positive("epsilon"), money(form)
        folder.note(parties=rows)
        found = eranos.plan(folder.study, rows, epsilon=epsilon, pot=pot, progress=True)
        found.save(output)
        eranos.write_report(found, output)
        words = ["eranos", "plan", folder.study_file, "--epsilon", f"{epsilon:g}"]
        words += [word for name, count in rows.items() for word in ("--rows", f"{name}={count}")]
        folder.note(plan=[*map(str, [*words, *["--pot", pot] * bool(pot), "-o", output])])
        return Done()

    return submit(folder, "plan", "Planning", work)


@pages.get("/ethics.html")
def ethics(folder: Mediator) -> Response:
    return download(folder.path / "plan/ethics.html", "ethics.html")


@pages.get("/simulate")
def show_simulation(folder: Mediator) -> str:
    example = folder.notes.get("example", {})
    drafted_from = None if example.get("dictionary") else folder.file_in("example")
    return page(
        folder, "simulate", file=folder.file_in("rows") or drafted_from,
        found=report(folder.path / "simulation" / REPORT), words=folder.notes.get("simulation"),
    )  # fmt: skip


@pages.post("/simulate")
def simulate(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        known = folder.file_in("rows") or folder.file_in("example")
        path = known if known and not form.files else folder.keep(form.file("table"), "rows")
        by, output = form.text("by") or None, folder.path / "simulation"
        parties = None if by else form.count("parties")
        epsilon, repeats = form.positive("epsilon"), form.count("repeats")
        found = eranos.simulate(
            folder.study, table_file(path, form.dialect), by=by, parties=parties, epsilon=epsilon,
            repeats=repeats, rng=0, progress=True,
        )  # fmt: skip
        found.save(output)
        eranos.write_report(found, output)
        words = ["eranos", "simulate", folder.study_file, path, *table_flags(form.dialect)]
        words += ["--by", by] if by else ["--parties", parties]
        words += ["--epsilon", f"{epsilon:g}", "--repeats", repeats, "--seed", 0, "-o", output]
        folder.note(simulation=list(map(str, words)))
        return Done()

    return submit(folder, "simulate", "Simulating", work)


def money(form: Form) -> str | None:
    """The pot as it is paid, to the cent. A mark before three digits could be either kind."""
    if not (text := form.text("pot")):
        return None
    if not re.fullmatch(r"\d+([.,]\d\d?)?", text):
        raise FieldErrors({"pot": "Give an amount such as 10000 or 2500.50, with no other marks."})
    return text.replace(",", ".")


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

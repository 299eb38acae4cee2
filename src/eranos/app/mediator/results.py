"""Read a round's results and its audit, hand out the folders, and re-analyze."""

from pathlib import Path
from typing import Any

from flask import abort, request
from markupsafe import Markup
from werkzeug.wrappers import Response

import eranos
from eranos.app.folders import file_name
from eranos.app.forms import Done, Form, submit
from eranos.app.mediator.folder import Mediator
from eranos.app.pages import blueprint, download, number_of, page, report, zipped
from eranos.display.forest import rendered
from eranos.errors import InputError
from eranos.files import read_bytes, write_bytes
from eranos.mediator.admission import awaits_refining
from eranos.mediator.folder import party_folder
from eranos.mediator.published import descriptions
from eranos.messages.pages import FILE_NAME as REPORT
from eranos.messages.statement import SUMMARY, Summary

pages = blueprint("results", Mediator)


@pages.get("/results")
def results(folder: Mediator) -> str:
    if not folder.rounds:
        return page(folder, "results")
    round = _round(folder, request.args.get("round", number_of(folder.rounds[-1]), type=int))
    parties, notes = Summary.load(round / SUMMARY).parties, folder.notes
    return page(
        folder, "results", round=round, number=number_of(round), parties=parties,
        numbers=list(map(number_of, folder.rounds)), found=report(round / REPORT),
        audit=notes.get(f"audit {round.name}"), words=notes.get(f"command {round.name}"),
        awaited=round == folder.rounds[-1] and awaits_refining(folder.study, folder.settled),
    )  # fmt: skip


@pages.post("/audit")
def audit(folder: Mediator) -> Response:
    round = _round(folder, request.form.get("round", 0, type=int))

    def work(_: Form) -> Done:
        audited(folder, round)
        return Done(page=f"results?round={number_of(round)}")

    return submit(folder, "results", "Auditing", work)


def audited(folder: Mediator, round: Path) -> None:
    earlier = [one for one in folder.rounds if number_of(one) < number_of(round)]
    found = eranos.audit_settlement(round, previous=earlier[-1] if earlier else None, progress=True)
    folder.note(**{f"audit {round.name}": found.to_dict()})


@pages.get("/rounds/<int:number>/parties/<int:place>")
def send_folder(folder: Mediator, number: int, place: int) -> Response:
    round = _round(folder, number)
    party, *_ = Summary.load(round / SUMMARY).parties[place:] or abort(404)
    name = f"{file_name(party.name)}-{round.name}.zip"
    return download(zipped(party_folder(round, party.name)), name)


@pages.get("/rounds/<int:number>/auditor")
def send_whole(folder: Mediator, number: int) -> Response:
    return download(zipped(_round(folder, number)), f"for-the-auditor-round-{number}.zip")


@pages.get("/analysis")
def analysis(folder: Mediator) -> str:
    if not folder.rounds:
        return page(folder, "analysis")
    round, found = folder.rounds[-1], folder.notes.get("analysis")
    found = found if found and found["round"] == round.name else None
    plot = found and read_bytes(folder.path / "analysis/forest.svg").decode().partition("<svg")[2]
    return page(
        folder, "analysis", found=found, plot=plot and Markup(f"<svg{plot}"),
        sites=[one.name for one in Summary.load(round / SUMMARY).parties],
        tables=[one._shown() for one in descriptions(round, None).values()],
    )  # fmt: skip


@pages.post("/analysis")
def analyze(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        if not folder.rounds:
            raise InputError("There is no settlement yet. Settle the releases first.")
        round, output = folder.rounds[-1], folder.path / "analysis"
        keywords = _keywords(folder, form)
        found = eranos.analyze(round, **keywords)
        found.save(output / "table.csv")
        write_bytes(output / "forest.svg", rendered(found.plot, found._height(), ["svg"])[0])
        if paper := form.ticked("paper"):
            eranos.write_paper(round, folder.path / "paper", **keywords)
        view = found._shown()
        table = {key: getattr(view, key) for key in ("title", "header", "cells", "left", "notes")}
        command = ["eranos", "analyze", str(round), *_flags(keywords), "-o", f"{output}/table.csv"]
        folder.note(
            analysis={"round": round.name, "table": table, "command": command, "paper": paper}
        )
        return Done()

    return submit(folder, "analysis", "Analyzing", work)


@pages.get("/analysis.csv")
def send_table(folder: Mediator) -> Response:
    return download(folder.path / "analysis/table.csv", "estimates.csv")


@pages.get("/paper.zip")
def send_paper(folder: Mediator) -> Response:
    return download(zipped(folder.path / "paper"), "paper.zip")


def _round(folder: Mediator, number: int) -> Path:
    return next((one for one in folder.rounds if number_of(one) == number), None) or abort(404)


def _keywords(folder: Mediator, form: Form) -> dict[str, Any]:
    features = dict(enumerate(folder.study.features))
    drop = [name for at, name in features.items() if not form.ticked(f"feature-{at}")]
    per = {n: form.positive(f"per-{at}") for at, n in features.items() if form.text(f"per-{at}")}
    return {
        "drop": drop, "per": {name: one for name, one in per.items() if name not in drop},
        "without": [name for key, name in form.typed.items() if key.startswith("without-")],
        "common": form.ticked("common"), "level": form.positive("level", 99.9) / 100,
    }  # fmt: skip


def _flags(keywords: dict[str, Any]) -> list[str]:
    lists = {key: keywords[key] for key in ("drop", "without")}
    lists["per"] = [f"{name}={units:g}" for name, units in keywords["per"].items()]
    words = [
        word for flag, values in lists.items() for one in values for word in (f"--{flag}", one)
    ]
    return [*words, *["--common"] * keywords["common"], "--level", f"{keywords['level']:g}"]

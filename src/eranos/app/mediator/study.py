"""Draft a study from an example or a data dictionary, and edit it in a form."""

from dataclasses import replace

from werkzeug.wrappers import Response

from eranos.app import wording
from eranos.app.folders import file_name, table_file, table_flags
from eranos.app.forms import Done, FieldErrors, Form, kept, submit
from eranos.app.mediator import study_form
from eranos.app.mediator.folder import Mediator
from eranos.app.pages import blueprint, download, page
from eranos.app.party.terms import opened_study
from eranos.errors import InputError
from eranos.files import read_bytes, write_bytes
from eranos.records import name_problem
from eranos.study.drafting.dictionary import read_dictionary
from eranos.study.drafting.draft import drafted
from eranos.study.drafting.request import Request
from eranos.tables.opening import open_table
from eranos.tables.source import Wanted

pages = blueprint("study", Mediator)
_MAPPING = "study.mapping.toml"
_PUBLIC = (
    "The draft copies ranges and levels from these rows, and everyone will read it. Tick this, or "
    "choose a file that is public or made up."
)


def started(form: Form) -> Done:
    if form.files.get("existing"):
        name = opened_study(form, "existing").name
        folder = Mediator.new(name)
        write_bytes(folder.study_file, read_bytes(form.file("existing")))
    else:
        name = form.text("title", needed="Name the study, or choose one that you have.")
        if problem := name_problem(name):
            raise FieldErrors({"title": f"The name {problem}."})
        folder = Mediator.new(name)
    folder.note(title=name)
    return Done(page="study", folder=folder, forget=True)


@pages.get("/study")
def study(folder: Mediator) -> str:
    notes, written = folder.notes, folder.study_file.exists()
    sent = kept(folder, "save")
    shown = sent.typed or study_form.fields(_terms(folder), notes.get("unfilled", {}))
    return page(
        folder, "study", written=written, editing=written or notes.get("by_hand"),
        example=notes.get("example"), edit=replace(sent, typed=shown), keys=study_form.KEYS,
        sections=list(wording.terms(folder.study)) if written else [], draft=notes.get("draft"),
        mapping=(folder.path / _MAPPING).exists(),
    )  # fmt: skip


@pages.post("/example")
def pick_example(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        known = None if form.files.get("table") else folder.file_in("example")
        path = known or folder.keep(form.file("table"), "example")
        folder.note(example=None)
        table = table_file(path, form.dialect)
        if dictionary := read_dictionary(table):
            names = [one.name for one in dictionary[1] if not one.unfit]
        else:
            names = list(open_table(table, Wanted([], others=True)).columns)
        example = {"name": path.name, "columns": names, "dialect": form.dialect}
        folder.note(example=example | {"dictionary": bool(dictionary)}, **{"typed draft": None})
        return Done()

    return submit(folder, "study", "Reading the file", work)


@pages.post("/draft")
def draft(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        example, path = folder.notes.get("example"), folder.file_in("example")
        if folder.study_file.exists() or not (example and path):
            return Done()
        asked = _request(folder, form)
        if not (example["dictionary"] or form.ticked("public")):
            raise FieldErrors({"public": _PUBLIC})
        found = drafted(table_file(path, example["dialect"]), asked)
        said = list(found.said(found.write(folder.study_file)))
        words = ["eranos", "init", path, *table_flags(example["dialect"]), *_flags(asked)]
        command = [*map(str, words), "-o", str(folder.study_file)]
        folder.note(draft={"said": said, "command": command}, unfilled=found.unfilled)
        return Done("Here is a draft. Check each column, and put public figures in it.")

    return submit(folder, "study", "Drafting the study", work)


@pages.post("/by-hand")
def by_hand(folder: Mediator) -> Response:
    def work(_: Form) -> Done:
        folder.note(by_hand=True)
        return Done()

    return submit(folder, "study", "Starting", work)


@pages.post("/study")
def save(folder: Mediator) -> Response:
    def work(form: Form) -> Done:
        edited = study_form.study_of(form, _terms(folder))
        paid = (*folder.arrived.values(), *folder.settled)
        if any(one.encoding_hash not in edited.encoding_hashes for one in paid):
            raise InputError(
                "Parties have spent privacy on these columns and privacy terms, and their releases "
                "would no longer fit. Change only the name, the rounds and the pay, or start a new "
                "study."
            )
        if not folder.study_file.exists() or edited.to_dict() != folder.study.to_dict():
            edited.save(folder.study_file)
        folder.note(title=edited.name)
        return Done("The study is saved. Send its file to every party.", forget=True)

    return submit(folder, "study", "Saving the study", work)


@pages.get("/study.toml")
def send_study(folder: Mediator) -> Response:
    return download(folder.study_file, f"{file_name(folder.study.name)}.toml")


@pages.get("/mapping.toml")
def send_mapping(folder: Mediator) -> Response:
    return download(folder.path / _MAPPING, "mapping.toml")


def _terms(folder: Mediator) -> dict[str, object]:
    if folder.study_file.exists():
        return folder.study.to_dict()
    return {"name": folder.title}


def _request(folder: Mediator, form: Form) -> Request:
    target, kind = form.text("target", needed="Choose the outcome."), form.text("kind")
    timed, counts = kind == "survival", kind == "count"
    event = (
        form.text("event", needed="Choose the column that says how it ended.") if timed else None
    )
    positive = [cell] if (cell := form.text("positive")) and kind in ("binary", "survival") else []
    low, high = form.maybe_number("low"), form.maybe_number("high")
    ranges = {} if high is None or kind == "binary" else {target: (low or 0, high)}
    exposure = form.text("exposure") if counts else None
    name = str(_terms(folder)["name"])
    return Request(target, name, event, positive, None, counts, exposure or None, None, ranges)


def _flags(asked: Request) -> list[str]:
    cell = "".join(f"={one}" for one in asked.positive)
    words = ["--target", asked.target + cell * (not asked.event)]
    words += ["--event", asked.event + cell] if asked.event else []
    words += ["--exposure", asked.exposure] if asked.exposure else ["--count"] * asked.count
    for name, (low, high) in asked.ranges.items():
        words += ["--range", f"{name}={low:g},{high:g}"]
    return words

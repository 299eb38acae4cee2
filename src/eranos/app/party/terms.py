"""Open the study that was sent, and read its terms. See the ledgers."""

from werkzeug.wrappers import Response

import eranos
from eranos.app import wording
from eranos.app.forms import Done, FieldErrors, Form, submit
from eranos.app.pages import blueprint, download, page
from eranos.app.party.folder import Party
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import read_bytes, write_bytes
from eranos.records import name_problem
from eranos.study.kinds import kind_of
from eranos.study.terms import Study

pages = blueprint("terms", Party)


def joined(form: Form) -> Done:
    name = form.text("name", needed="Give your organization's name in this collaboration.")
    if problem := name_problem(name):
        raise FieldErrors({"name": f"The name {problem}."})
    path = form.file("study")
    study = opened_study(form, "study")
    if study.members and name not in study.members:
        raise FieldErrors({"name": f"The study's members are {quoted(study.members, limit=30)}."})
    content = read_bytes(path)
    for party in Party.all():
        if party.name == name and read_bytes(party.study_file) == content:
            return Done("You had opened this study already.", "terms", party, forget=True)
    party = Party.new(f"{study.name} {name}")
    party.note(name=name, title=study.name)
    write_bytes(party.study_file, content)
    return Done(page="terms", folder=party, forget=True)


def opened_study(form: Form, field: str) -> Study:
    path = form.file(field)
    try:
        study = Study.load(path)
    except InputError as error:
        raise FieldErrors({field: str(error)}) from None
    if not kind_of(study).has_table:
        raise FieldErrors({field: "This study trains a network. Use the command line for it."})
    return study


@pages.get("/terms")
def terms(folder: Party) -> str:
    study, text = folder.study, read_bytes(folder.study_file).decode("utf-8-sig")
    parts, columns = list(wording.terms(study)), list(wording.columns(study))
    return page(folder, "terms", sections=parts, columns=columns, lines=text.splitlines())


@pages.get("/ledger")
def ledger(folder: Party) -> str:
    books = {path: eranos.Ledger(path).to_dict() for path in folder.ledgers}
    return page(folder, "ledger", books=books)


@pages.post("/record")
def write_record(folder: Party) -> Response:
    def work(_: Form) -> Done:
        if not folder.ledger:
            raise InputError("Nothing has been released in this study yet.")
        eranos.write_record(folder.ledger.path, folder.path / "record.html", study=folder.study)
        return Done("The record is ready to save.")

    return submit(folder, "ledger", "Writing the record", work)


@pages.get("/record.html")
def record(folder: Party) -> Response:
    return download(folder.path / "record.html", "record.html")

"""A form is sent, kept, and then handled as a job. A reload of the next page sends nothing."""

import logging
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flask import current_app, redirect, request, url_for
from werkzeug.wrappers import Response

from eranos.app.folders import DIALECT, SCRATCH, Folder, file_name
from eranos.app.jobs import Cancelled, Job, Jobs
from eranos.errors import EranosWarning, InputError
from eranos.files import explained
from eranos.tables.cells import number

# Work that is over by then never shows a page of progress.
_QUICK_SECONDS = 0.7
_UNEXPECTED = (
    "eranos met an error that it did not expect. Its details are in the window that started it. "
    "The ledger shows whether anything was charged."
)


class FieldErrors(InputError):
    """Each message belongs beside a field."""

    def __init__(self, by_field: Mapping[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = dict(by_field)


@dataclass(frozen=True)
class Form:
    """What was `typed`, the `files` that came with it, and any `errors` by field."""

    typed: Mapping[str, str]
    files: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)

    def text(self, name: str, *, needed: str = "") -> str:
        """`needed` is what to say if it is empty."""
        if not (text := self.typed.get(name, "").strip()) and needed:
            raise FieldErrors({name: needed})
        return text

    def ticked(self, name: str) -> bool:
        return name in self.typed

    def maybe_number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            return typed_number(text)
        except ValueError as error:
            raise FieldErrors({name: str(error)}) from None

    def positive(self, name: str, most: float = math.inf) -> float:
        if not 0 < (found := self.maybe_number(name) or 0) <= most:
            limit = f", and at most {most:g}" * (most < math.inf)
            raise FieldErrors({name: f"Give a number above 0{limit}."})
        return found

    def count(self, name: str) -> int:
        try:
            return typed_count(self.text(name))
        except ValueError as error:
            raise FieldErrors({name: str(error)}) from None

    def file(self, name: str) -> Path:
        if not self.files.get(name):
            raise FieldErrors({name: "Choose a file."})
        return self.files[name][0]

    @property
    def dialect(self) -> dict[str, str]:
        return {key: self.text(key) for key in DIALECT}


def typed_number(text: str) -> float:
    """With either decimal mark.

    >>> typed_number("0,5"), typed_number("1.125")
    (0.5, 1.125)
    """
    point, comma = number(text, "."), number(text, ",")
    if "," in text and None not in (point, comma) and point != comma:
        raise ValueError(f"This may be {point:g} or {comma:g}. Write it without the comma.")
    if (found := comma if point is None else point) is None:
        raise ValueError(f"{text!r:.40} is not a number.")
    return found


def typed_count(text: str) -> int:
    whole = [one for mark in ".," if (one := number(text, mark)) and one >= 1 and one.is_integer()]
    if not whole:
        raise ValueError("Give a whole number above 0.")
    return int(max(whole))


@dataclass(frozen=True)
class Done:
    """What to tell, and on which `page` of which `folder`, if not those of the form.

    With `forget`, the form is filled from the files from now on, and not as it was typed.
    """

    said: str = ""
    page: str | None = None
    folder: Folder | None = None
    forget: bool = False


def jobs() -> Jobs:
    found: Jobs = current_app.extensions["jobs"]
    return found


def submit(
    folder: Folder, page: str, title: str, work: Callable[[Form], Done], *, rows: int = 0
) -> Response:
    """Run `work` on the form that was sent from `page`. `rows` is how many it will read."""
    name, root = str(request.endpoint).rpartition(".")[2], request.script_root
    uploads = Path(tempfile.mkdtemp(dir=SCRATCH))
    form = Form(request.form.to_dict(), _saved(uploads))
    job = Job((str(folder.path), name), title, root + folder.address(page), rows=rows)

    def run() -> None:
        folder.note(last=None, **{f"typed {name}": form.typed})
        done, errors, heard = _outcome(work, form, job)
        shutil.rmtree(uploads, ignore_errors=True)
        if done.forget:
            folder.note(**{f"typed {name}": None})
        where, next_page = done.folder or folder, done.page or page
        last = {"form": name, "page": next_page, "errors": errors, "warnings": heard}
        where.note(last=last | {"said": done.said})
        job.destination = root + where.address(next_page)

    if (started := jobs().start(job, run)) is not job:
        shutil.rmtree(uploads)
    started.over.wait(_QUICK_SECONDS)
    return redirect(url_for("work", id=started.id), 303)


def kept(folder: Folder, name: str) -> Form:
    """A form as it was last sent."""
    notes = folder.notes
    last = notes.get("last", {})
    errors = last["errors"] if last.get("form") == name else {}
    return Form(notes.get(f"typed {name}", {}), errors=errors)


def _saved(uploads: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for place, (name, upload) in enumerate(request.files.items(multi=True)):
        if upload.filename:
            path = uploads / str(place) / file_name(upload.filename)
            with explained(path.name, "keep"):
                path.parent.mkdir()
                path.touch(mode=0o600)
                upload.save(path)
            files.setdefault(name, []).append(path)
    return files


def _outcome(
    work: Callable[[Form], Done], form: Form, job: Job
) -> tuple[Done, dict[str, str], list[str]]:
    """Errors are by field, or under "" for the whole form."""
    done, errors = Done(), {}
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", EranosWarning)
        try:
            job.hear("Working", 0, 0)
            done = work(form)
        except FieldErrors as error:
            errors = error.by_field
        except InputError as error:
            errors = {"": str(error)}
        except Cancelled:
            done = Done("Cancelled. Nothing was charged.")
        except Exception:
            logging.getLogger("eranos.app").exception("%s failed", job.title)
            errors = {"": _UNEXPECTED}
    said = [str(one.message) for one in heard if issubclass(one.category, EranosWarning)]

    def named(text: str) -> str:
        """An upload is known to its owner by its name alone."""
        for path in (path for paths in form.files.values() for path in paths):
            text = text.replace(str(path), path.name)
        return text

    return (
        done,
        {key: named(one) for key, one in errors.items()},
        [*dict.fromkeys(map(named, said))],
    )

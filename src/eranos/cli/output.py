"""Printing, and guarding the files that a command writes."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from eranos.display.text import paragraph, printable
from eranos.errors import InputError
from eranos.files import explained, scratch_beside


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def report(as_json: bool, fields: Mapping[str, Any], *parts: object) -> None:
    """Print `fields` for a program, or else sentences and results for a person."""
    if as_json:
        print(json.dumps(fields, indent=1, allow_nan=False))
    else:
        print(*(paragraph(part) if isinstance(part, str) else part for part in parts), sep="\n\n")


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    """Find out, before any work or charge, that `path` can be written and destroys no input."""
    with explained(path, "write"):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device. Give -o the name of a file.")
        for source in filter(None, inputs):
            both = path.exists() and source.exists()
            if path.resolve() == source.resolve() or (both and path.samefile(source)):
                raise InputError(
                    f"{path} is an input and would be overwritten. Give -o another name."
                )
        if path.exists():
            with path.open("rb") as stream:
                if stream.read(15) == b"SQLite format 3":
                    raise InputError(f"{path} is a ledger or a database. Give -o another name.")
        # Probing the nearest folder that exists leaves nothing behind if the command then fails.
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        with scratch_beside(nearest / path.name):
            pass

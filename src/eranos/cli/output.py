"""Printing, and guarding the files that a command writes."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from eranos.display.text import paragraph, printable
from eranos.errors import InputError
from eranos.files import destination, explained, scratch_beside

_KINDS = {".toml": "study", **dict.fromkeys((".csv", ".tsv", ".data", ".gz"), "table")}


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def report(as_json: bool, fields: Mapping[str, Any], *parts: object) -> None:
    """Print `fields` for a program, or else sentences and results for a person."""
    if as_json:
        print(json.dumps(fields, indent=1, allow_nan=False))
    else:
        print(*(paragraph(part) if isinstance(part, str) else part for part in parts), sep="\n\n")


def check_output(path: Path, kind: str, inputs: Iterable[Path | None]) -> None:
    """Find out, before any work or charge, that a `kind` of file can safely go to `path`."""
    with explained(path, "write"):
        target = destination(path)
        for source in filter(None, inputs):
            both = target.exists() and source.exists()
            if target == Path(os.path.realpath(source)) or (both and target.samefile(source)):
                raise InputError(f"{path} is an input and would be overwritten. Change -o.")
        if target.exists() and (found := kind_of(target)) not in (None, kind):
            raise InputError(f"{path} is a {found} and would be overwritten. Change -o.")
        # Probing the nearest folder that exists leaves nothing behind if the command then fails.
        nearest = next(folder for folder in target.parents if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest.name} is a file. Change -o.")
        with scratch_beside(nearest / target.name):
            pass


def kind_of(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"SQLite format 3"):
        return "ledger"
    if message := re.match(rb'\{\s*"kind": "(\w+)"', start):
        return message[1].decode()
    return _KINDS.get(path.suffix.lower()) if start else None

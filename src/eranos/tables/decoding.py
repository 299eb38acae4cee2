"""Turn a file's bytes into lines of text, under one encoding."""

import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import IO

from charset_normalizer import from_bytes

from eranos.errors import InputError
from eranos.tables.packing import Contents
from eranos.tables.source import LONGEST_LINE, check_line

_SAMPLE_BYTES = 2**20


@dataclass(frozen=True)
class Text:
    """`guessed` says that the user did not name the encoding."""

    contents: Contents
    encoding: str
    guessed: bool

    @contextmanager
    def opened(self) -> Iterator[IO[str]]:
        """Open as text with one kind of line ending."""
        with self.contents.open() as stream:
            try:
                text = io.TextIOWrapper(stream, self.encoding)
            except LookupError:
                raise InputError(
                    f"There is no encoding {self.encoding!r}. Give one such as utf-8 or cp1252."
                ) from None
            try:
                with text:
                    yield text
            except UnicodeError:
                raise InputError(
                    f"{self.contents.path} is not {self.encoding} text throughout. Save it as "
                    "UTF-8, or name its encoding, as in --encoding cp1252."
                ) from None

    def lines(self) -> Generator[str, None, None]:
        with self.opened() as stream:
            for number in count(1):
                if not (line := stream.readline(LONGEST_LINE + 1)):
                    return
                check_line(self.contents.path, number, len(line))
                yield unmarked(line)

    def refuse_mixed_encodings(self, text: str, line: int) -> None:
        """One pasted Windows-1252 row must not change how a UTF-8 file's other rows are read."""
        if not self.guessed or self.encoding != "cp1252":
            return
        for number, row in enumerate(text.split("\n"), line):
            if not row.isascii() and _is_utf8(row.encode("cp1252")):
                raise InputError(
                    f"{self.contents.path} looks like Windows-1252, but line {number} looks like "
                    "UTF-8. Save it in one encoding, or say which it has with --encoding."
                )


def decoded(contents: Contents, encoding: str | None) -> Text:
    return Text(contents, encoding or detect_encoding(contents), not encoding)


def detect_encoding(contents: Contents) -> str:
    with contents.open() as stream:
        # Stop between characters, since half of one would rule out UTF-8 or UTF-16.
        sample = stream.read(_SAMPLE_BYTES) + stream.readline(LONGEST_LINE)
        sample += stream.read(1) if sample.startswith(b"\xff\xfe") and len(sample) % 2 else b""
    matches = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    # The ranking favors letters, and would take a UTF-8 minus sign for three of Windows-1252.
    match = min(matches, key=lambda one: one.encoding != "utf_8", default=None)
    if match is None:
        raise InputError(
            f"{contents.path} is not text in UTF-8, UTF-16 or Windows-1252, a workbook, Parquet, "
            "or a file of Stata, SPSS or SAS. Save it as CSV, or name its encoding with --encoding."
        )
    return match.encoding


def unmarked(text: str) -> str:
    """Drop the byte-order mark of any line, so that a row reads the same if it comes first."""
    return re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content

"""Reach a table's bytes, whether they stand alone, are gzipped, or are in a zip.

Nothing is unpacked to the disk, where a copy of the rows could be left behind.
"""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import explained
from eranos.tables.source import SMALL_TABLE, check_held, check_swelling

GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
XLSX, XLSB, ODS = "xl/workbook.xml", "xl/workbook.bin", "content.xml"

_TABLE = re.compile(
    r".*\.(csv|tsv|tab|psv|txt|dat|data|xls[xmb]?|ods|parquet|pq|dta|z?sav|sas7bdat|xpt|gz|zip)"
)
_ABOUT = re.compile(
    r"(.*[ _.-])?(read[ _-]?me|licen[cs]e|citation|manifest|code[ _-]?book|(data)?dictionary)"
    r"([ _.-].*)?|(notes?|description|info|about|changelog)\.txt"
)
_LEFT_BY_A_SYSTEM = re.compile(r"(.*/)?(__macosx/.*|\.[^./].*|~\$.*|thumbs\.db|desktop\.ini)")
_ENCRYPTED = 1
_DAMAGE = (BadZipFile, EOFError, zlib.error, gzip.BadGzipFile)

Opened = AbstractContextManager[IO[bytes]]


@dataclass(frozen=True)
class Contents:
    """A table's bytes, which each call of `open` gives from the start.

    `packed` is their size on the disk, by which swelling is judged, and `member` their name in a
    zip. While they are `streamed`, going back in them means unpacking them again.
    """

    path: Path
    packed: int
    open: Callable[[], Opened]
    member: str | None = None
    streamed: bool = False

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def size(self) -> int:
        with self.open() as stream:
            return stream.seek(0, io.SEEK_END)

    def seekable(self) -> "Contents":
        """For a format that is not read from front to back."""
        if not self.streamed:
            return self
        size = 0
        with self.open() as stream:
            while block := stream.read(2**20):
                size += len(block)
                check_swelling(self.path, self.packed, size)
                check_held(self.path, size)
        held = self.start(size)
        return replace(self, open=lambda: nullcontext(io.BytesIO(held)), streamed=False)


def unpacked(path: Path) -> Contents:
    with explained(path, "read"):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe. Give the path of one file.")
        contents = Contents(path, path.stat().st_size, partial(_file, path))
    start = contents.start(4)
    if start.startswith(GZIP):
        with _file(path) as file, _gunzipped(path, nullcontext(file)) as stream:
            size = stream.seek(SMALL_TABLE + 1)
            check_swelling(path, file.tell(), size)
        contents = replace(contents, open=lambda: _gunzipped(path, _file(path)), streamed=True)
    elif start in ZIP and not workbook_part(contents):
        contents = _only_table(contents)
    if contents.streamed and (start := contents.start(4)).startswith((GZIP, *ZIP)):
        contents = contents.seekable()
        if start not in ZIP or not workbook_part(contents):
            raise InputError(f"{path} holds another archive. Unpack it, and give the table's file.")
    return contents


@contextmanager
def archive_of(contents: Contents) -> Iterator[ZipFile]:
    with contents.open() as stream, _explained(contents.path):
        try:
            archive = ZipFile(stream)
        except (NotImplementedError, ValueError) as why:
            raise BadZipFile from why
        with archive:
            yield archive


def workbook_part(contents: Contents) -> str | None:
    """The part that tells which kind of workbook a zip is, if it is one."""
    with archive_of(contents) as archive:
        names = archive.namelist()
    known = (XLSX, XLSB, ODS) if "META-INF/manifest.xml" in names else (XLSX, XLSB)
    return next((part for part in known if part in names), None)


def check_parts(contents: Contents, parts: list[ZipInfo]) -> int:
    """Refuse parts of a zip that cannot be unpacked safely, and return their whole size."""
    for part in parts:
        if part.flag_bits & _ENCRYPTED:
            raise InputError(f"{contents.path} has a password. Unpack it, and give the table.")
        # Python unpacks bzip2 and LZMA with no bound on the memory, whatever size is declared.
        if part.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise InputError(
                f"{contents.path} is compressed by another method than Deflate. Unpack it, and "
                "give the table."
            )
    size = sum(part.file_size for part in parts)
    check_swelling(contents.path, contents.packed, size)
    return size


def _only_table(contents: Contents) -> Contents:
    """It is chosen by the files' names alone, so that no row has a say."""
    with archive_of(contents) as archive:
        names = {one: one.filename.replace("\\", "/").lower() for one in archive.infolist()}
    files = [
        one
        for one, name in names.items()
        if not name.endswith("/") and not _LEFT_BY_A_SYSTEM.fullmatch(name)
    ]
    own = [one for one in files if not _ABOUT.fullmatch(PurePosixPath(names[one]).name)]
    tables = [one for one in own if _TABLE.fullmatch(names[one])]
    if len(tables) > 1:
        raise InputError(
            f"{contents.path} holds {len(tables)} files that could be the table: "
            f"{quoted((one.filename for one in tables), limit=8)}. Unpack it, and give one."
        )
    if len(tables := tables or own or files) != 1:
        raise InputError(
            f"{contents.path} is a zip in which no file is named as a table is; it holds "
            f"{quoted((one.filename for one in files), limit=8) or 'none'}. Give the table's file."
        )
    check_parts(contents, tables)
    opened = partial(_member, contents, tables[0])
    return replace(contents, open=opened, member=tables[0].filename, streamed=True)


@contextmanager
def _file(path: Path) -> Iterator[IO[bytes]]:
    with explained(path, "read"), path.open("rb") as file:
        yield file


@contextmanager
def _gunzipped(path: Path, opened: Opened) -> Iterator[IO[bytes]]:
    with opened as file, _explained(path), gzip.GzipFile(fileobj=file) as stream:
        yield cast(IO[bytes], stream)


@contextmanager
def _member(contents: Contents, part: ZipInfo) -> Iterator[IO[bytes]]:
    with archive_of(contents) as archive:
        try:
            stream = archive.open(part)
        except (NotImplementedError, ValueError) as why:
            raise BadZipFile from why
        with stream:
            yield stream


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise InputError(f"{path} is cut short or damaged. Copy or save it again.") from None

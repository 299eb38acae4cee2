"""Whole-file reads and writes: a file is complete or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eranos.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def explained(path: PathLike, verb: str) -> Iterator[None]:
    """Turn the operating system's refusal into a message about `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot {verb} {path}: {error.strerror or error}. Check the path and its permissions."
        ) from None


def read_bytes(path: PathLike) -> bytes:
    with explained(path, "read"):
        return Path(path).read_bytes()


@contextmanager
def scratch_beside(path: Path, *, secret: bool = False) -> Iterator[Path]:
    """Yield an empty file in `path`'s folder, from which a rename or a link is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.parent / f".eranos-{secrets.token_hex(8)}.tmp"
    scratch.touch(mode=0o600 if secret else 0o666, exist_ok=False)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def destination(path: PathLike) -> Path:
    """The regular file that writing to `path` would create or replace, at the end of any links."""
    if os.fspath(path) == "-" or (Path(path).exists() and not Path(path).is_file()):
        raise InputError(f"{path} is a folder, a device or a stream. Give the name of a file.")
    return Path(os.path.realpath(path))


def write_bytes(path: PathLike, content: bytes, *, secret: bool = False) -> None:
    """Write atomically. Only its owner can read a `secret` file; a replaced one keeps its mode."""
    with explained(path, "write"):
        target = destination(path)
        with scratch_beside(target, secret=secret) as scratch:
            with scratch.open("wb") as stream:
                if target.exists() and not secret:
                    shutil.copymode(target, scratch)
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            scratch.replace(target)

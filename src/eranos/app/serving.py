"""Run the application on loopback, in its folder."""

import os
import secrets
import shutil
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from waitress.server import create_server

from eranos.app.folders import PRIVATE, SCRATCH
from eranos.app.guard import HOST, Guard
from eranos.app.jobs import Jobs
from eranos.app.site import site
from eranos.display.text import printable
from eranos.errors import InputError
from eranos.files import PathLike, explained, write_bytes

_LARGEST_UPLOAD = 50 * 10**9
_OPENER = Path("open-eranos.html")


def run_app(folder: PathLike = "eranos-work", *, port: int = 0, browser: bool = True) -> None:
    """Print an address on this computer, and serve the application there until interrupted.

    The address holds a secret, which is new at each start. The process works in `folder` meanwhile.

    Args:
        folder: Where the studies, tables, ledgers and results are kept.
        port: The port on 127.0.0.1, or 0 for a free one.
        browser: Whether to open the address.

    >>> run_app("eranos-work")  # doctest: +SKIP
    """
    token, jobs = secrets.token_urlsafe(24), Jobs()
    with working_in(Path(folder)):
        try:
            server = create_server(
                Guard(site(jobs), token), host=HOST, port=port, ident="eranos", threads=8,
                max_request_body_size=_LARGEST_UPLOAD, asyncore_use_poll=True,
            )  # fmt: skip
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Give --port 0 for a free one."
            ) from None
        address = f"http://{HOST}:{server.effective_port}/{token}/"  # type: ignore[union-attr]
        print(f"eranos is at {address}", flush=True)
        print(f"Your work is kept in {printable(Path.cwd())}. Ctrl+C stops it.", flush=True)
        try:
            if browser:
                _open(address)
            server.run()
        finally:
            server.close()
            jobs.close()
            _OPENER.unlink(missing_ok=True)


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Messages and commands then name files as someone in that folder would."""
    with ExitStack() as stack:
        with explained(folder, "work in"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(chdir(folder))
            PRIVATE.mkdir(mode=0o700, exist_ok=True)
            try:
                stack.enter_context(FileLock(PRIVATE / "lock", timeout=0))
            except Timeout:
                raise InputError(
                    f"eranos is already running in {folder}. Use its window, or stop it first."
                ) from None
            with suppress(FileNotFoundError):
                shutil.rmtree(SCRATCH)
            SCRATCH.mkdir()
        # The server and the framework both put a large upload in a temporary file.
        stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = os.fspath(SCRATCH.absolute())
        yield


def _open(address: str) -> None:
    """By way of a file, since other users of this computer can read a command's arguments."""
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">'
    _OPENER.unlink(missing_ok=True)
    write_bytes(_OPENER, f'{page}<a href="{address}">Open eranos</a>'.encode(), secret=True)
    webbrowser.open(_OPENER.absolute().as_uri())

"""The releases in a folder. A file there is read, refused, or named in a warning."""

import re
from pathlib import Path

from eranos.display.text import quoted
from eranos.errors import InputError, warn
from eranos.files import explained, stored_kind
from eranos.messages.signing import SUFFIX

# What a file manager leaves in any folder, and what an interrupted write of ours does.
_LITTER = re.compile(r"\.ds_store|thumbs\.db|desktop\.ini|\._.*|\.eranos-\w+\.tmp")
_OTHER_MESSAGES = ("settlement.json", "interim.json")
_PACKED = (".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar", ".eml", ".msg")
_KIND = re.compile(rb'"kind"\s*:\s*"release"')
# Enough to find the kind even if a tool has sorted the keys.
_START_BYTES = 2**16


def releases_in(folder: Path) -> list[Path]:
    """A subfolder may hold old or rejected releases, so one with any is refused, and not read."""
    with explained(folder, "read"):
        paths = sorted(path for path in folder.iterdir() if not _is_litter(path))
        releases = [path for path in paths if _is_release(path)]
        read = {path.name + suffix for path in releases for suffix in ("", SUFFIX)}
        others = [path for path in paths if path.name not in read]
        for path in others:
            _check_holds_none(path)
    if not releases:
        raise InputError(f"{folder} holds no releases. Put them there, or name each one.")
    if others:
        names = quoted((path.name for path in others), limit=len(others))
        warn([f"These in {folder} are not releases, and are not read: {names}."])
    return releases


def _is_litter(path: Path) -> bool:
    return bool(_LITTER.fullmatch(path.name.lower()))


def _is_release(path: Path) -> bool:
    """By its content, or else by its name, so that a damaged one is refused when it is read."""
    if path.is_dir():
        return False
    if path.is_file():
        if stored_kind(path) in ("addition", "weights"):
            return False
        with path.open("rb") as stream:
            # Without its zeros, UTF-16 reads as ASCII.
            if _KIND.search(stream.read(_START_BYTES).replace(b"\0", b"")):
                return True
    return path.suffix.lower() == ".json" and path.name not in _OTHER_MESSAGES


def _check_holds_none(path: Path) -> None:
    if not path.is_dir():
        if path.suffix.lower() in (*_PACKED, SUFFIX) or ".json." in path.name.lower():
            raise InputError(
                f"{path} is no release as it is, but may stand for one. Put the release itself "
                "there, or move this file out of the folder."
            )
    elif not (path / "audit" / "releases").is_dir():  # a settlement has only copies
        for inner in sorted(path.iterdir()):
            if _is_release(inner) and not _is_litter(inner):
                raise InputError(
                    f"{inner} is in a subfolder, which is not read. Move its releases up if they "
                    "are to count, or else move the subfolder away."
                )
            if not (_is_litter(inner) or inner.is_symlink()):
                _check_holds_none(inner)

"""Parties' names as folder names."""

import hashlib
import re
import unicodedata

_SAFE = re.compile(r"\w([\w .+&()',-]*[\w+)])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\w|lpt\w) *(\..*)?", re.IGNORECASE)
_LONGEST_BYTES = 100


def folder_name(name: str) -> str:
    """The name itself if every system takes it, or else a slug with a hash of the name.

    The slug has a ~, which no safe name has, so two parties never share a folder.

    >>> folder_name("St Mary's"), folder_name("../north")
    ("St Mary's", 'north~2d3b5819b089')
    """
    safe = _SAFE.fullmatch(name) and not _WINDOWS_DEVICE.fullmatch(name)
    if safe and len(name.encode()) <= _LONGEST_BYTES:
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    slug = "-".join(re.findall("[A-Za-z0-9]+", letters))[:40] or "party"
    return f"{slug}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"

"""Words and tables for a terminal."""

import math
import os
import re
import shlex
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len

WIDTH = 100
_WINDOWS = os.name == "nt"
# Controls, line breaks, what reorders or hides the text around it, and what no file can hold.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u206f\ud800-\udfff\ufff9-\ufffb\ufffe\uffff]"
)
_DIRECTION_MARKS = re.compile(r"[\u061c\u200e\u200f]")


def printable(text: object, spelled: Callable[[str], str] = lambda one: ascii(one)[1:-1]) -> str:
    r"""Spell out the characters with which a user's text could rewrite or reorder what is shown.

    Joiners stay, since emoji and many scripts need them. So do direction marks beside right-to-left
    letters, where they do nothing that the letters could not.

    >>> print(printable("a\x1b[2J\u202eb"))
    a\x1b[2J\u202eb
    """
    shown = _UNSAFE.sub(lambda found: spelled(found[0]), str(text))
    if _DIRECTION_MARKS.search(shown) and not any(map(_is_right_to_left, shown)):
        return _DIRECTION_MARKS.sub(lambda found: spelled(found[0]), shown)
    return shown


def folded(name: str) -> str:
    """What is the same in two names that a reader, or a file system, would take for one."""
    return unicodedata.normalize("NFC", name).casefold()


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun.

    >>> counted(1, "row"), counted(1200, "row"), counted(2, "party", "parties")
    ('1 row', '1,200 rows', '2 parties')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """List names for a message.

    >>> quoted("abcd", limit=2)
    "'a', 'b' and 2 more"
    """
    names = list(names)
    shown = ", ".join(repr(str(name)[:60]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def listed(names: Sequence[str], word: str = "and", limit: int = 6) -> str:
    """List names in a sentence.

    >>> listed("abc"), listed("abcd", limit=2)
    ('a, b and c', 'a, b and 2 more')
    """
    more = len(names) - limit
    *first, last = [*names[:limit], f"{more:,} more"] if more > 1 else names
    return f"{', '.join(first)} {word} {last}" if first else last


def cell(value: object, spec: str = ".4g") -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if spec == ".4g" and 1e4 <= abs(value) < 1e12 else f"{value:{spec}}"
    return f"{value:,}" if type(value) is int else printable(value)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[bool]) -> str:
    """Lay out cells in columns. Nothing is cut to fit, since a cut number misleads."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(text)) for text, width in zip(cells, widths, strict=True)]
        padded = zip(cells, gaps, left, strict=True)
        return "  ".join(
            text + gap if flush else gap + text for text, gap, flush in padded
        ).rstrip()

    return "\n".join([line(header), line(["-" * width for width in widths]), *map(line, rows)])


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def command_line(words: Sequence[object]) -> str:
    """As this system's shell would take it."""
    texts = list(map(str, words))
    if not _WINDOWS:
        return printable(shlex.join(texts))
    # Not subprocess.list2cmdline, which leaves a & or a bracket for the shell to act on.
    plain = re.compile(r"[\w.:\\/-]+")
    return printable(" ".join(text if plain.fullmatch(text) else f'"{text}"' for text in texts))


def _is_right_to_left(character: str) -> bool:
    return character.isalpha() and unicodedata.bidirectional(character) in ("R", "AL")

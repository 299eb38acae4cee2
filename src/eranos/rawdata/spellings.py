"""Tell which cells spell one level, and which say yes or no."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from eranos.rawdata.load import Column
from eranos.tables.cells import Scalar, loose

_YES = frozenset(["yes", "y", "true", "t", "ja", "j", "oui", "si", "sim", "tak", "da", "kylla"])
_NO = frozenset(
    ["no", "n", "false", "f", "nein", "nei", "nej", "nee", "non", "nao", "nie", "ne", "ei"]
)
# What a terminal, a web page or a fixed-width export leaves around a text.
_MARKUP = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\u200b\ufeff]|</?(b|i|u|em|strong|span|p|br)\b[^<>]*>|^\*\*|\*\*$"
)
# A short form stands for a word only in a column that has nothing but such words.
_SYNONYMS = (
    (_YES | {"1"}, _NO | {"0"}),
    ({"m", "male", "man"}, {"f", "female", "woman"}),
    ({"pos", "positive", "+"}, {"neg", "negative", "-"}),
)


def level_key(cell: Scalar) -> str:
    """What is left of a level without case, accents, markup, hyphens, doubles or a closing stop.

    >>> level_key("Bergen."), level_key("Non-smoker") == level_key("non smoker"), level_key("A-")
    ('bergen', True, 'a-')
    """
    bare = _MARKUP.sub("", html.unescape(cell)).strip() if isinstance(cell, str) else cell
    if not isinstance(key := loose(cell if bare == "" else bare), str):
        return f"{key.normalize():f}"
    # Only Latin letters lose their accents. In other scripts a mark can make another word.
    text = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", key))
    # A doubled letter within a long word is a slip. At its end it may be a grade, as in stage iii.
    text = re.sub("[a-z]{6,}", lambda word: re.sub(r"([^i])\1(?=..)", r"\1", word[0]), text)
    text = re.sub(r"(?<=[^\W\d])[-_. ]+(?=[^\W\d])|['`\u2019\"]", "", text)
    return re.sub(r" ?([-/,]) ?", r"\1", text).rstrip(".,;: ") or key


def says_yes(cell: Scalar) -> bool | None:
    """Whether a cell is a yes or a no, in one of the commoner languages, or None if neither."""
    key = level_key(cell)
    return True if key in _YES | {"1"} else False if key in _NO | {"0"} else None


def spelled_alike(texts: Iterable[str]) -> list[list[str]]:
    """The texts in groups, each of which is one level. Their order is kept."""
    keys = {text: level_key(text) for text in texts}
    for first, second in _SYNONYMS:
        if set(keys.values()) <= {*first, *second}:
            keys = {text: str(key in first) for text, key in keys.items()}
    groups = defaultdict(list)
    for text, key in keys.items():
        groups[key].append(text)
    return list(groups.values())


def respellings(column: Column) -> dict[str, str]:
    """Each spelling that a study would not match, with its level's most common one."""
    # Of two that are as common, the one without a stray stop is the shorter.
    texts = sorted(column.labels, key=lambda text: (-column.labels[text], len(text), text))
    return {
        text: first
        for first, *others in spelled_alike(texts)
        for text in others
        if loose(text) != loose(first)
    }

"""The ways in which a printed line may be cut into cells, given only its table's header.

A layout gives a line's cells, or None if the line cannot be of that layout.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from eranos.tables.header import name_key

Span = tuple[int, int]
Cut = Callable[[str, Sequence[Span]], list[str] | None]

# R puts a backslash before a quote inside a cell, and other programs double it.
_QUOTED = re.compile(r'"(?:\\"|""|[^"])*+"')
WORD = re.compile(rf"{_QUOTED.pattern}(?![^ \t])|[^ \t]+")
_PHRASE = re.compile(r"[^ \t]+(?: [^ \t]+)*")
NUMBER = re.compile(r"[+-]?([\d.,]++)(e[+-]?\d+)?|nan?|<na>|-?inf", re.IGNORECASE)
_NUMBERED = re.compile(r" *\d+[.:](?= )")
_BAR = re.compile(r"(?<!\\)[|│]")
_FRAME = re.compile(r"([^|│]*)[|│](.*)[|│] *")
_MOST_WORDS = 12


@dataclass(frozen=True, eq=False)
class Layout:
    """`names` begin with an empty one wherever rows may have a name that the header lacks."""

    names: tuple[str, ...]
    cells: Callable[[str], list[str] | None]


def words(line: str) -> list[str] | None:
    """Cut at runs of spaces and tabs, except in quotes.

    >>> words('7  "São Paulo" NA'), words('7 "São')
    (['7', 'São Paulo', 'NA'], None)
    """
    found = WORD.findall(line)
    if '"' not in line:
        return found
    if any(word[0] == '"' and not _QUOTED.fullmatch(word) for word in found):
        return None
    return list(map(_unquoted, found))


def layouts(header: str, known: Collection[str]) -> list[Layout]:
    """All that a header allows, or none if it is no printed one. `known` has wanted name keys."""
    bars = len(_BAR.findall(header))
    frame = _FRAME.fullmatch(header)
    framed = bool(frame and not frame[1].strip())
    if bars > 2 * framed:
        drawn = '"' not in header and (framed or " | " in header or "│" in header)
        return [_ruled(header, framed)] if drawn else []
    # A delimiter outside quotes marks delimited text, whose names may hold spaces.
    if re.search("[,;\t]", _QUOTED.sub("", header)):
        return []
    # NumPy and gnuplot write the header as a comment.
    header = re.sub("^# ", "  ", (_unframed(header) or "") if framed else header)
    return list(_spaced(header, known, framed))


def _ruled(header: str, framed: bool) -> Layout:
    """psql, MySQL, SQLite and Markdown put a bar between cells, and some one at each end."""

    def cut(line: str) -> list[str] | None:
        if framed:
            frame = _FRAME.fullmatch(line)
            if not frame or not re.fullmatch(r" *(\d+\. *)?", frame[1]):
                return None
            line = frame[2]
        return [_unquoted(cell.strip().replace("\\|", "|")) for cell in _BAR.split(line)]

    names = tuple(cut(header) or ())

    def cells(line: str) -> list[str] | None:
        found = cut(line)
        return found if found and len(found) == len(names) else None

    return Layout(names, cells)


def _unframed(line: str) -> str | None:
    """Stata draws a bar at each end of a line, and numbers the rows outside them."""
    frame = _FRAME.fullmatch(line)
    return f"{frame[1]} {frame[2]}" if frame else None


def _spaced(header: str, known: Collection[str], framed: bool) -> Iterator[Layout]:
    by_word = _joined(header, [word.span() for word in WORD.finditer(header)], known)
    if not by_word or (len(by_word) < 2 and by_word[0][0] < 2 and not framed):
        return
    quoted = all(_QUOTED.fullmatch(header, *span) for span in by_word)
    by_phrase = [phrase.span() for phrase in _PHRASE.finditer(header)]
    splits = [by_word]
    # Names may hold spaces, unless that would hide a column that is asked for.
    asked = [span for span in by_word if name_key(header[slice(*span)]) in known]
    if '"' not in header and by_phrase != by_word and set(asked) <= set(by_phrase):
        splits.append(by_phrase)
    named = quoted or by_word[0][0] >= 2
    for spans in splits:
        cuts: list[Cut] = [_counted] if quoted else [_counted, _to_the_right]
        if not quoted and len(by_phrase) > 1:
            cuts.append(_to_the_left)
        if not quoted and spans == by_phrase:
            cuts += [_apart, _beneath]
        names = ("",) * named + tuple(_unquoted(header[slice(*span)]) for span in spans)
        for cut in cuts:
            for row_names in (False, True)[: 1 + named]:
                yield Layout(names, _Spaced(spans, cut, framed, quoted, named, row_names).cells)


def _joined(header: str, spans: list[Span], known: Collection[str]) -> list[Span]:
    """Words that together spell a wanted name are one name."""
    joined, at = [], 0
    longest = min(max((key.count(" ") + 1 for key in known), default=1), _MOST_WORDS)
    while at < len(spans):
        start, last = spans[at][0], at
        for end in range(at + 1, min(at + longest, len(spans))):
            if spans[end][0] - spans[end - 1][1] > 1:
                break
            last = end if name_key(header[start : spans[end][1]]) in known else last
        joined.append((start, spans[last][1]))
        at = last + 1
    return joined


@dataclass(frozen=True)
class _Spaced:
    """The header has room for row names if it is `named`, and this layout has `row_names`."""

    spans: Sequence[Span]
    cut: Cut
    framed: bool
    quoted: bool
    named: bool
    row_names: bool

    def cells(self, line: str) -> list[str] | None:
        if (inner := _unframed(line) if self.framed else line) is None:
            return None
        if self.cut is _counted and not self.row_names and self._has_name_and_gap(inner):
            return None
        end = self._name_end(inner) if self.row_names else 0
        if end is None or (cells := self.cut(" " * end + inner[end:], self.spans)) is None:
            return None
        return [_unquoted(inner[:end].strip())] * self.named + cells

    def _has_name_and_gap(self, line: str) -> bool:
        """A row's name may make up the count of words, where an aligned cell is empty."""
        end = self._name_end(line) if self.named and not self.quoted and "  " in line else None
        return bool(end and _to_the_right(" " * end + line[end:], self.spans))

    def _name_end(self, line: str) -> int | None:
        """A row's name is quoted as the header is, or else stands to the left of it."""
        if self.quoted:
            word = WORD.match(line)
            return word.end() if word and _QUOTED.fullmatch(word[0]) else None
        margin = line.ljust(self.spans[0][0])[: self.spans[0][0]]
        if numbered := _NUMBERED.match(margin):
            return numbered.end()
        if margin[0] == " " or " " not in margin:
            return None
        if "  " in margin:
            return margin.index("  ")
        first, last = margin.index(" "), margin.rindex(" ")
        if first == last or margin[:first].isdigit():
            return first
        return last if NUMBER.fullmatch(line[last:].lstrip().partition(" ")[0]) else None


def _counted(line: str, spans: Sequence[Span]) -> list[str] | None:
    """A word for each name, wherever it stands."""
    found = words(line)
    if not found or len(found) != len(spans):
        return None
    # Where wide gaps part the columns, words that stand together may well be one cell.
    if "  " in line and all(start - end > 1 for (_, end), (start, _) in pairwise(spans)):
        phrases = (phrase.split(" ") for phrase in _PHRASE.findall(_QUOTED.sub("0", line)))
        if any(len(one) > 1 and not all(map(NUMBER.fullmatch, one)) for one in phrases):
            return None
    return found


def _to_the_right(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Each cell ends where its name ends, as R, pandas and Stata print."""
    edges = [0, *(end for _, end in spans)]
    # Short words between single spaces may end at an edge by chance.
    if len(line) < edges[-1] and "  " not in line and len(line.split()) == len(spans):
        return None
    line = line.ljust(edges[-1])
    cells = [line[start:end] for start, end in pairwise(edges)]
    fits = all(cell.isspace() or cell[-1] != " " for cell in cells)
    fits &= all(cell[0] == " " for cell in cells[1:]) and not line[edges[-1] :].strip()
    return _checked(cells) if fits else None


def _to_the_left(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Each cell starts where its name starts, as SQLite and `column -t` print."""
    line = line.ljust(spans[-1][1]) + " "
    edges = [*(start for start, _ in spans), len(line)]
    cells = [line[start:end] for start, end in pairwise(edges)]
    fits = all(cell.isspace() or cell[0] != " " == cell[-1] for cell in cells)
    return _checked(cells) if fits and not line[: edges[0]].strip() else None


def _apart(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Two spaces or more lie between cells, and none is empty."""
    found = list(_PHRASE.finditer(line))
    if len(found) != len(spans) or (found[0].start() == 0 and found[0].end() < spans[0][0]):
        return None
    return _checked([phrase[0] for phrase in found])


def _beneath(line: str, spans: Sequence[Span]) -> list[str] | None:
    """Two spaces or more lie between cells, and each is under or beside one name, as SAS prints.

    A cell that is under no name must touch the only one that it can belong to.
    """
    cells, at = [""] * len(spans), 0
    for phrase in _PHRASE.finditer(line):
        start, end = phrase.span()
        while at < len(spans) and spans[at][1] < start:
            at += 1
        if at == len(spans) or end < spans[at][0] or cells[at]:
            return None
        if at + 1 < len(spans) and end >= spans[at + 1][0]:
            return None
        cells[at] = phrase[0]
    return _checked(cells)


def _checked(cells: list[str]) -> list[str] | None:
    """A cell that holds a wide gap, or several numbers, is really two."""
    cells = [cell.strip(" ") for cell in cells]
    for cell in cells:
        if "  " in cell or "\t" in cell:
            return None
        if " " in cell and all(map(NUMBER.fullmatch, cell.split(" "))):
            return None
    return list(map(_unquoted, cells))


def _unquoted(cell: str) -> str:
    if cell[:1] != '"' or not _QUOTED.fullmatch(cell):
        return cell
    return re.sub(r'[\\"]"', '"', cell[1:-1])

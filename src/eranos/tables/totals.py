"""Know a row of totals by its own label, so that it is not taken for a person."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eranos.arrays import Bools
from eranos.tables.cells import as_written

_SUMS = (
    "(grand |sub[- ]?|overall |column )?totals?|summe|gesamt|gesamtergebnis|insgesamt|"
    "totaal|totalt|totale|totaux|total général|total general|i alt|yhteensä|"
    r"razem|celkem|toplam|итого|всего|合計|合计|总计|総計|합계|totals? ((for|of) .*|\d{4})|"
    "(total|all) (patients|participants|subjects|respondents|cases|sites)"
)
# These are also names of people and of places.
_NAMES_TOO = "sum|summa|suma|somme"
# These are also grades on a scale, so they count only where a row's label stands.
_AVERAGES = (
    "mean|average|avg|median|overall|mittelwert|durchschnitt|moyenne|promedio|gemiddelde|"
    r"(standard|std?\.?) ?dev(iation)?|minimum|maximum"
)
_PLAINLY = rf"^[\s*_-]*(?i:{_SUMS})[\s*_.:-]*(\([nN] ?=.*\)[\s*:]*)?$"
# As in "Total:", "TOTAL (n = 40)", and the "North Total" of a spreadsheet's subtotals.
_AROUND = r"^[\s*_-]*(?i:{})[\s*_.:-]*(\(.*\)[\s*:]*)?$|\S Total\s*$"


def labels_totals(cells: pa.Array, *, averages: bool = True) -> Bools:
    """Which of a column's cells label a row of totals, or of `averages`."""
    words = f"{_SUMS}|{_NAMES_TOO}"
    return _matching(cells, _AROUND.format(f"{words}|{_AVERAGES}" if averages else words))


def plainly_totals(cells: pa.Array) -> Bools:
    """Those that could not be a name such as Suma, or an operation such as "Hip Total"."""
    return _matching(cells, _PLAINLY)


def _matching(cells: pa.Array, pattern: str) -> Bools:
    cells = as_written(cells)
    if not (pa.types.is_string(cells.type) and _has_letters(cells)):
        return np.zeros(len(cells), dtype=bool)
    texts = cells.fill_null("").dictionary_encode()
    return np.asarray(pc.match_substring_regex(texts.dictionary, pattern).take(texts.indices))


def is_total(text: str, *, averages: bool = True) -> bool:
    """Whether one cell does.

    >>> [is_total(text) for text in ("TOTAL:", "North Total", "Mean (SD)", "Total hip replacement")]
    [True, True, True, False]
    """
    return bool(labels_totals(pa.array([text]), averages=averages)[0])


def _has_letters(cells: pa.Array) -> bool:
    """Saves searching a column of numbers, such as ids."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("A"))

"""Tables that differ from an ordinary one by the unit that is easiest to notice."""

from typing import Any

import numpy as np
import pandas as pd

from eranos.party.statistics import Selection, summed
from eranos.privacy.sums import ExactSum
from eranos.study.codes import NumberCode, exposure_code
from eranos.study.encoding import Encoding
from eranos.study.rows import RowReader, gathered

_CANDIDATES, _ORDINARY, _FAR = 2000, 20, 1e9


def neighbors(encoding: Encoding) -> tuple[ExactSum, dict[str, ExactSum]]:
    """The sums of the ordinary table and of each neighbor, through the code of a real release."""
    rng, privacy = np.random.default_rng(0), encoding.study.privacy
    candidates = _rows(encoding, rng, np.geomspace(0.1, 30, _CANDIDATES))
    ordinary = _rows(encoding, rng, np.ones(_ORDINARY))
    outside = _rows(encoding, rng, np.full(_CANDIDATES // 10, np.inf))
    added = {
        "the longest row": _longest(candidates, encoding),
        "a row far outside the ranges": _longest(outside, encoding),
    }
    if privacy.unit:
        ordinary[privacy.unit] = [f"person {number}" for number in range(_ORDINARY)]
        added = {
            f"a person with many copies of {name}": pd.concat([row] * 3 * privacy.max_rows).assign(
                **{privacy.unit: "added"}
            )
            for name, row in added.items()
        }

    def total(table: pd.DataFrame) -> ExactSum:
        return summed(Selection(privacy)(RowReader(encoding, table, people=True)), encoding)

    return total(ordinary), {
        name: total(pd.concat([ordinary, rows])) for name, rows in added.items()
    }


def _rows(encoding: Encoding, rng: np.random.Generator, spreads: np.ndarray) -> pd.DataFrame:
    """Features are `spreads` scales from their centers, and a target is at an end of its range."""
    columns: dict[str, Any] = {}
    codes = [
        encoding.target,
        *(term.code for term in encoding.terms),
        exposure_code(encoding.study.target),
    ]
    for code in filter(None, codes):
        if not isinstance(code, NumberCode):
            columns[code.name] = rng.choice(np.array(code.levels, dtype=object), len(spreads))
            continue
        drawn = rng.normal(size=len(spreads)) * (np.inf if code is encoding.target else spreads)
        inside = code.in_own_units(drawn.clip(*code.standardized(np.array([code.low, code.high]))))
        columns[code.name] = np.where(np.isinf(spreads), np.sign(drawn) * _FAR, inside)
    if exposure := encoding.study.target.exposure:
        longest = encoding.study.target.max_exposure or 1
        columns[exposure] = np.where(np.isinf(spreads), _FAR, longest)
    return pd.DataFrame(columns)


def _longest(table: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    rows = gathered(RowReader(encoding, table), encoding.size)
    lengths = np.sum(encoding.vectors.of(rows.x, rows.y) ** 2, axis=0)
    return table.iloc[[int(np.nanargmax(lengths))]]

"""The rows that count, held in memory, for a release that fits a model to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from eranos.party.intake import Intake, Reading
from eranos.study.encoding import Encoding
from eranos.study.rows import Rows, gathered
from eranos.tables.source import Table


def selected_rows(
    encoding: Encoding, data: Table, *, people: bool = True, inputs: Any = None
) -> tuple[Rows, Intake]:
    """`group` is each one's position in the table."""
    reading = Reading(encoding, data, people=people, inputs=inputs)
    rows = gathered(reading.reader, encoding.size)
    return replace(rows, group=np.arange(len(rows))).labeled(), reading.intake()

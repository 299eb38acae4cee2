"""The parties of a simulation: their rows, their epsilons and their splits."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eranos.display.text import counted, quoted
from eranos.errors import InputError
from eranos.mediator.admission import check_parties
from eranos.party.frames import as_table
from eranos.privacy.accounting import checked_epsilon
from eranos.privacy.renyi import Renyi
from eranos.study.encoding import Encoding
from eranos.study.findings import cell_findings, scale_findings
from eranos.study.records import checked_name
from eranos.study.rows import RowReader, Rows, gathered
from eranos.tables.levels import ABSENT

TRAIN_FRACTION = 0.7

Epsilons = float | Renyi | Mapping[str | None, float | Renyi] | Mapping[str, float | Renyi]


def read_parties(
    encoding: Encoding, data: Any, by: str | None
) -> tuple[dict[str, Rows], list[str]]:
    """Each party's usable rows, and what there is to say about reading them."""
    if isinstance(data, Mapping) == (by is not None):
        raise InputError(
            "Give either a mapping from each party's name to its table, or one table and by=, the "
            "column that names each row's party."
        )
    parties: dict[str, Rows] = {}
    if by is None:
        findings: list[str] = []
        for name, table in data.items():
            given = table if isinstance(table, tuple) else (table,)
            reader = RowReader(
                encoding,
                as_table(encoding.study, *given),
                people=True,
                name=f"The table of {name!r}",
            )
            parties[str(name)], found = _usable(reader)
            findings += [f"{name}: {finding}" for finding in found]
    else:
        reader = RowReader(encoding, data, people=True, by=by)
        rows, findings = _usable(reader)
        labels = reader.groups.labels
        if len(labels) > max(20, reader.rows / 3):
            raise InputError(
                f"Column {by!r} has {len(labels):,} labels in {reader.rows:,} rows, which leaves "
                "too few rows for each party. Give the column that names each row's organisation."
            )
        check_parties(encoding.study, labels)
        for index in sorted(range(len(labels)), key=lambda index: _natural(labels[index])):
            parties[labels[index]] = rows.where(rows.group == index)
    check_parties(encoding.study, [checked_name(name, "party") for name in parties])
    return parties, findings


def epsilon_by_party(
    epsilon: Epsilons, names: Sequence[str], delta: float
) -> dict[str, float | None]:
    """Each party's epsilon, where None stands for no noise."""
    given: Any = epsilon if hasattr(epsilon, "items") else {None: epsilon}  # a Series too
    chosen = {None if name is None else str(name): value for name, value in given.items()}
    if unknown := [name for name in chosen if name is not None and name not in names]:
        raise InputError(
            f"An epsilon is given for {quoted(unknown)}, but the parties are "
            f"{quoted(names, limit=20)}. Correct the name."
        )
    if None not in chosen and (lacking := [name for name in names if name not in chosen]):
        raise InputError(
            f"No epsilon is given for {quoted(lacking)}. Add one, or one for everyone."
        )
    plain = {name: e.converted(delta) if isinstance(e, Renyi) else e for name, e in chosen.items()}
    checked = {name: None if e == math.inf else checked_epsilon(e) for name, e in plain.items()}
    return {name: checked[name if name in checked else None] for name in names}


def split(rows: Rows, by_person: bool, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Training and test rows. One person's rows stay on one side."""
    units = np.unique(rows.person, return_inverse=True)[1] if by_person else np.arange(len(rows))
    count = int(units.max(initial=-1)) + 1
    training = (rng.permutation(count) < round(TRAIN_FRACTION * count))[units]
    return rows.where(training), rows.where(~training)


def _usable(reader: RowReader) -> tuple[Rows, list[str]]:
    rows = gathered(reader, reader.encoding.size).labeled()
    rows = rows.where((rows.person != ABSENT) & (rows.group != ABSENT))
    findings = [*cell_findings(reader), *scale_findings(reader)]
    if lost := reader.rows - len(rows):
        findings.append(f"Left out {counted(lost, 'row')} without a target, an id or a party.")
    return rows, findings


def _natural(name: str) -> list[Any]:
    """Sort "site 2" before "site 10"."""
    parts = re.split("([0-9]{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]

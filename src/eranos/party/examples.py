"""A party's rows as tensors to train on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from eranos.arrays import Ints
from eranos.errors import InputError
from eranos.inference.networks.network import Network
from eranos.party.checking import all_findings
from eranos.party.frames import as_table
from eranos.party.statistics import Selection
from eranos.study.encoding import Encoding
from eranos.study.rows import RowReader, Rows, gathered


@dataclass(frozen=True, eq=False)
class Examples:
    """`units` numbers each row's person from 0, or the row itself. A unit's rows are adjacent."""

    x: Any
    y: Any
    units: Ints

    @property
    def count(self) -> int:
        return int(self.units[-1]) + 1 if len(self.units) else 0

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding, x: Any = None) -> "Examples":
        """From rows that were already selected."""
        x = torch.tensor(rows.x.T, dtype=torch.float32) if x is None else x
        y = torch.tensor(rows.y, dtype=torch.float32)
        if not encoding.study.privacy.unit:
            return cls(x, y, np.arange(len(rows)))
        order = np.argsort(rows.person, kind="stable")
        return cls(x[order], y[order], np.unique(rows.person[order], return_inverse=True)[1])


def read_examples(encoding: Encoding, data: Any, network: Network) -> tuple[Examples, list[str]]:
    """The examples, and what the party should hear about them."""
    study, x = encoding.study, None
    if study.model.module:
        x, data = _inputs_and_table(encoding, data, network)
    elif isinstance(data, tuple):
        data = as_table(study, *data)
    reader, selection = RowReader(encoding, data, people=True), Selection(study.privacy)
    rows = gathered(reader, encoding.size)
    # The group carries each row's position through the selection.
    rows = gathered(selection([replace(rows, group=np.arange(len(rows)))]), encoding.size)
    examples = Examples.of(rows, encoding, None if x is None else x[rows.group])
    findings = list(all_findings(reader, selection))
    if len(rows) and (bad := int((~examples.x.isfinite()).reshape(len(rows), -1).any(dim=1).sum())):
        findings.append(f"NaN or infinity is in {bad:,} of the inputs, which will teach nothing.")
    return examples, findings


def _inputs_and_table(encoding: Encoding, data: Any, network: Network) -> tuple[Any, pd.DataFrame]:
    study = encoding.study
    names = [study.target.column, *filter(None, [study.privacy.unit])]
    if isinstance(data, torch.utils.data.Dataset):
        sized = hasattr(data, "__len__")
        items: Iterable[Any] = (data[i] for i in range(len(data))) if sized else data
        data = torch.utils.data.default_collate(rows) if (rows := list(items)) else None
        data = data or (network._probes[:0], *[[]] * len(names))
    if not (isinstance(data, tuple | list) and len(data) == 1 + len(names)):
        parts = "(inputs, targets, people)" if study.privacy.unit else "(inputs, targets)"
        raise InputError(
            f"A module of your own trains on {parts}. Give those, or a Dataset of them."
        )
    x, shape = network._inputs(data[0]), tuple(network._probes.shape[1:])
    columns = [part.tolist() if hasattr(part, "tolist") else list(part) for part in data[1:]]
    cells = [np.array(column, dtype=object).ravel() for column in columns]
    if tuple(x.shape[1:]) != shape or any(len(column) != len(x) for column in cells):
        raise InputError(
            f"The inputs have shape {tuple(x.shape)}, with {len(cells[0]):,} targets. Give one "
            f"target for each input, and inputs of the probes' shape, {shape}."
        )
    x = x.to(network._probes.dtype)
    try:
        # Now, since a failure in training would depend on which rows were sampled.
        with torch.no_grad():
            for some in x.split(256) if len(x) else ():
                network._module(some)
    except (IndexError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The module fails on some of the inputs: {error!s:.200}. Mend or remove them."
        ) from error
    return x, pd.DataFrame(dict(zip(names, cells, strict=True)))

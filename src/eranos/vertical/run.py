"""The record of a vertical federated run: the embeddings that a server saw, round by round."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from eranos.arrays import Floats, Ints
from eranos.display.lookalikes import check_apart
from eranos.display.text import counted, quoted
from eranos.errors import InputError
from eranos.models import FAILURES
from eranos.rawdata.design import Labels, Task
from eranos.rawdata.load import read_whole
from eranos.records import checked_name
from eranos.tables.frames import as_frame

# The label owner's own block, among the parties'. No party can have this name.
GIVEN = ""
# The top of a model that adds up its embeddings.
SUM = "sum"
_PROBED = 4


@dataclass(frozen=True, eq=False)
class Round:
    """By party, the positions of some rows and their embeddings.

    A top that could not be copied has a `probe`: some inputs, and what it gave for them then.
    """

    sent: Mapping[str, tuple[Ints, Floats]]
    top: Any = None
    probe: tuple[Floats, Floats] | None = None


class Run:
    """Records a training loop of your own, in memory, for `verfedsv` and `advances`.

    Raw embeddings are not private.

    Args:
        labels: One for each row.
        bias: Under `top="sum"`, what is added to the embeddings.
        task: Whether the label holds "classes" or a "number". By default, its cells decide.

    >>> run = Run([0, 1, 1])
    >>> run.observe({"shop": [-0.5, 0.2, 0.4]}, top="sum")
    >>> run
    A vertical run of 1 round by 'shop'
    """

    def __init__(self, labels: Any, *, bias: Any = 0.0, task: Task | None = None) -> None:
        if not isinstance(labels, Labels):
            columns = list(read_whole(labels, "The labels").values())
            labels = Labels.of(columns[0], task, "The label")
            if len(columns) > 1 or np.isnan(labels.y).any():
                raise InputError("Give one label for each row, with none missing.")
        self._labels, self._bias = labels, np.array(bias, dtype=float)
        self._rounds: list[Round] = []
        self._widths: dict[str, int] = {}
        # Only `split_learning` fills this, and its runs need no checking.
        self._about: dict[str, Any] = {}

    def observe(
        self, embeddings: Mapping[str, Any], *, rows: Any = None, given: Any = None, top: Any = None
    ) -> None:
        """Record one round.

        Args:
            embeddings: Those that arrived, by party.
            rows: Their positions among the labels, or a dict of them by party. By default, all
                rows.
            given: The label owner's own embeddings.
            top: The top model as it is now, which is copied, or "sum" if the embeddings are added
                up. It takes the label owner's embeddings and then the parties', side by side, and
                gives logits or a number.
        """
        if not isinstance(embeddings, Mapping):
            raise InputError("Give the embeddings as a dict from each party's name to its array.")
        if isinstance(top, str) and top != SUM:
            raise InputError(f"The top is {top!r:.40}. Give the top model itself, or 'sum'.")
        named = {checked_name(name, "party"): z for name, z in embeddings.items()}
        check_apart([*filter(None, self._widths), *named], "party")
        if given is not None:
            named[GIVEN] = given
        sent = {
            name: self._checked(name, z, rows.get(name) if isinstance(rows, Mapping) else rows)
            for name, z in named.items()
        }
        kept = SUM if isinstance(top, str) else copy.deepcopy(top)
        live = callable(top) and kept is top
        self._add(Round(sent, kept, self._probed(top, sent) if live else None))

    def _probed(
        self, top: Any, sent: Mapping[str, tuple[Ints, Floats]]
    ) -> tuple[Floats, Floats] | None:
        """None if it fails, as it will until every party has sent something."""
        widths = self._widths | {name: z.shape[1] for name, (_, z) in sent.items()}
        z = np.random.default_rng(0).normal(size=(_PROBED, sum(widths.values())))
        with suppress(*FAILURES):
            outputs = np.array(top(z.copy()), dtype=float)
            return (z, outputs) if np.isfinite(outputs).all() else None
        return None

    def _add(self, one: Round) -> None:
        self._widths |= {name: z.shape[1] for name, (_, z) in one.sent.items()}
        self._rounds.append(one)

    def _checked(self, name: str, z: Any, rows: Any) -> tuple[Ints, Floats]:
        owner, count = f"The embeddings of {name or 'the label owner'!r}", len(self._labels.y)
        z = as_frame(z, owner).to_numpy()
        rows = np.arange(count) if rows is None else as_frame(rows, "rows").to_numpy().ravel()
        if rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= count)).any():
            raise InputError(f"rows must be whole numbers from 0 to {count - 1:,}. Check them.")
        shape = (len(rows), self._widths.get(name, z.shape[1]))
        if z.shape != shape or z.dtype.kind not in "iuf" or not np.isfinite(z).all():
            raise InputError(
                f"{owner} have shape {z.shape}, where finite numbers of shape {shape} are "
                "expected. For a mini-batch, give its positions as rows=."
            )
        return rows.astype(np.int64), np.array(z, dtype=float)

    @property
    def parties(self) -> tuple[str, ...]:
        """Their names, in the order in which they were first seen."""
        return tuple(name for name in self._widths if name != GIVEN)

    def __len__(self) -> int:
        return len(self._rounds)

    def __repr__(self) -> str:
        return f"A vertical run of {counted(len(self), 'round')} by {quoted(self.parties)}"

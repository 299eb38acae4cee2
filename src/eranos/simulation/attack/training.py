"""Many membership tests from each run of DP-SGD.

The model has one weight for each test. A canary is a row that pulls on its own weight alone, far
harder than the clip. Half the weights have one, and the noise on each weight is independent. For a
network, the canaries are texts of unequal length in a DataLoader, and pass through a frozen base.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from eranos.arrays import Floats, Ints
from eranos.inference.network import Network, layered
from eranos.messages.release import Update
from eranos.party.dp_sgd import Examples, read_examples, trained
from eranos.privacy.accounting import Event
from eranos.study.encoding import Encoding
from eranos.study.terms import Study

CANARIES = 1024
# So far off that training never gets there, and every gradient stays at the clip.
_TARGET = 1e9
_TOKENS = 4


class _Texts(torch.nn.Module):  # type: ignore[misc]
    """A text repeats one token, which has a weight of its own. The token 0 is padding."""

    def __init__(self) -> None:
        super().__init__()
        vectors = torch.cat([torch.zeros(1, 2 * CANARIES), torch.eye(2 * CANARIES)])
        self.base = torch.nn.Embedding.from_pretrained(vectors)
        self.head = layered((2 * CANARIES, 1), np.zeros(2 * CANARIES))

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.head((attention_mask[:, None].float() @ self.base(input_ids))[:, 0]) - _TARGET


@dataclass(frozen=True, eq=False)
class Trainings:
    """`study` has the training terms and the privacy unit that are audited, and a number target.

    If it is for a module, the canaries take a module's path.
    """

    study: Study
    event: Event
    entropy: Sequence[int] | None

    def scores(self, numbers: Sequence[int]) -> list[Floats]:
        """How far each weight moved, without a canary and with one."""
        found = []
        for number in numbers:
            update = self._run(*self._canaries, self.event, (0, number))
            # Adam's steps do not shrink as the noisy count grows.
            moved = update.change * (1 if update.optimizer == "adam" else update.divisor)
            found.append(moved.astype(np.float64).reshape(1, 2, CANARIES)[:, ::-1])
        return found

    def counts(self, runs: int) -> Floats:
        """The noisy counts of an empty table and of one with a unit, from runs of a single step."""
        step = replace(self.event, steps=1)
        network = Network(layered((1, 1), np.zeros(1)), np.ones((10, 1)))
        counts = [
            [
                self._run(network, self._rows(units, 1), step, (1 + units, run)).noisy_count
                for run in range(runs)
            ]
            for units in (0, 1)
        ]
        return np.array(counts)

    @cached_property
    def _canaries(self) -> tuple[Network, Examples]:
        size = 2 * CANARIES
        if not self.study.model.module:
            network = Network(layered((size, 1), np.zeros(size)), np.eye(10, size))
            return network, self._rows(CANARIES, size)
        ones = torch.ones(10, _TOKENS, dtype=torch.int64)
        network = Network(_Texts(), {"input_ids": ones.cumsum(0), "attention_mask": ones})
        items = []
        for row, owner in enumerate(self._owners(CANARIES).tolist()):
            length = 1 + row % _TOKENS
            text = {"input_ids": [1 + owner] * length, "attention_mask": [1] * length}
            items.append(text | {"labels": 0.0, self.study.privacy.unit or "owner": owner})
        loader = torch.utils.data.DataLoader(items, batch_size=64, shuffle=True)
        return network, read_examples(Encoding.of(self.study), loader, network)[0]

    def _owners(self, units: int) -> Ints:
        """With people as the unit each has two rows, which must be clipped as one."""
        return np.repeat(np.arange(units), 2 if self.study.privacy.unit else 1)

    def _rows(self, units: int, width: int) -> Examples:
        owners = self._owners(units)
        return Examples(
            torch.eye(units, width)[owners], torch.full((len(owners),), _TARGET), owners
        )

    def _run(
        self, network: Network, examples: Examples, event: Event, key: tuple[int, int]
    ) -> Update:
        seeded = np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))
        return trained(
            self.study, network, examples, event, seeded.bytes if self.entropy else os.urandom
        )

"""From DP-SGD's noised gradients to the weights, and to the path that an update holds.

Nothing here sees a gradient before its noise.
"""

import math
from typing import Any

import numpy as np
import torch

from eranos.arrays import Floats
from eranos.inference.learning_rate import Rates
from eranos.study.limits import MOST_WEIGHTS
from eranos.study.optimizers import Optimizer, adam_decays
from eranos.study.terms import Study

_CHECKPOINTS = 5
# The last part of a run, over which a path of two rows averages the weights.
_AVERAGED = 0.25


class Descent:
    """Moves `weights` in place through one round of so many `steps`. Adam starts afresh in each."""

    def __init__(
        self, study: Study, weights: Any, steps: int, optimizer: Optimizer, rates: Rates,
        divisor: float,
    ) -> None:  # fmt: skip
        training = study.model.training
        self._weights, self._size, self._clip = weights, rates.body / divisor, training.clip
        self._adam = None
        if optimizer == "adam":
            self._parts = rates.parts(len(weights))
            groups = [{"params": weights[part], "lr": rate} for part, rate in self._parts]
            self._adam = torch.optim.Adam(groups, betas=adam_decays(steps), fused=True)
        # The checkpoint that the weights count in, at the start and after each step. -1 is none.
        self._brief = optimizer == "adam" or len(weights) > MOST_WEIGHTS
        if self._brief:
            self._stages = np.where(
                np.arange(steps + 1) > steps - math.ceil(_AVERAGED * steps), 0, -1
            )
        else:
            parts = max(min(_CHECKPOINTS * steps // training.steps, steps), 1)
            self._stages = np.append(np.arange(steps) * parts // steps, -1)
        self._sums, self._done = weights.new_zeros(self._stages.max() + 1, len(weights)), 0
        self._count()

    def step(self, gradient: Any) -> None:
        """`gradient` is a batch's noised sum."""
        if self._adam:
            # Adam takes no notice of its scale, but for a guard against dividing by zero.
            for (part, _), group in zip(self._parts, self._adam.param_groups, strict=True):
                group["params"][0].grad = gradient[part] / self._clip
            self._adam.step()
        else:
            self._weights -= self._size * gradient
        self._done += 1
        self._count()

    def path(self, start: Floats) -> Any:
        means = self._sums.cpu().numpy() / np.bincount(self._stages[self._stages >= 0])[:, None]
        rows = [means, self._weights.cpu().numpy() - start]
        return np.vstack(rows, dtype=np.float32 if self._brief else np.float64)

    def _count(self) -> None:
        if (stage := self._stages[self._done]) >= 0:
            self._sums[stage] += self._weights

"""The sum of a batch's clipped gradients, in physical batches that fit the memory.

A unit's part of the sum depends on its own rows alone. So does anything that goes wrong with it:
an error would show that the unit was sampled, and so its gradient counts as 0.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from eranos.arrays import Ints
from eranos.errors import InputError
from eranos.inference.calibration import SCORES, tallied
from eranos.inference.gradients import outputs_of, row_gradients
from eranos.study.terms import Study

# Gradients are clipped this much inside the bound, for the rounding of float32 sums.
_MARGIN = 1 - 1e-3
# The most numbers in one float32 sum of squares. That of millions falls short by more than that.
_SQUARES = 2**14


@dataclass(eq=False)
class Clipper:
    """`module` is from `per_row`. It takes `most` rows at once, and is known to work on `probe`.

    `units` has the unit of each row of `x` and `y`, in rising order.
    """

    study: Study
    module: Any
    probe: Any
    most: int
    x: Any
    y: Any
    units: Ints

    def __post_init__(self) -> None:
        self._rehearse()

    @property
    def home(self) -> Any:
        """Where the sums are. They are in float64, which not every device has."""
        return self.module.zero.device if self.module.zero.is_cuda else "cpu"

    def summed(self, rows: Ints) -> Any:
        """From some whole units' rows to the sum of each unit's clipped mean gradient."""
        units, size = self.units, sum(map(math.prod, self._shapes))
        total = torch.zeros(size, dtype=torch.float64, device=self.home)
        waiting = _pieces(rows, units, self.most)
        while waiting:
            piece = waiting.pop()
            if len(piece) > self.most and units[piece[0]] != units[piece[-1]]:
                waiting += _pieces(piece, units, self.most)
                continue
            most = self.most
            if (part := self._attempt(piece)) is not None:
                total += part.to(self.home)
                continue
            self._rehearse()
            if self.most < most or units[piece[0]] != units[piece[-1]]:
                waiting += _pieces(piece, units, (len(piece) + 1) // 2)
        return total

    def _attempt(self, rows: Ints) -> Any:
        """None if it fails. The error ends here, so that the memory that it holds is freed."""
        try:
            return self._clipped(self._by_unit(rows))
        except (MemoryError, torch.OutOfMemoryError):
            self.most = max(min(self.most, len(rows)) // 2, 1)
        except Exception:  # whatever a user's module raises
            return None
        return None

    def _rehearse(self) -> None:
        """A failure on a public row is the machine's or the module's, and shows no unit."""
        try:
            self._clipped(self._gradients(self.probe, torch.zeros(len(self.probe))))
        except Exception as error:
            raise InputError(
                f"Training fails even on one of the probes: {error!s:.200}. Nothing was charged. "
                "Free some memory, or use another device."
            ) from error

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [parameter.shape for parameter in self.module.trained]

    def _gradients(self, x: Any, y: Any) -> list[Any]:
        device = self.module.trained[0].device
        return row_gradients(
            self.module, x.to(device), lambda outputs: losses(self.study, outputs, y.to(device))
        )

    def _by_unit(self, rows: Ints) -> list[Any]:
        if len(rows) <= self.most:
            gradients = self._gradients(self.x[rows], self.y[rows])
            return _by_person(gradients, self.units[rows]) if self.study.privacy.unit else gradients
        # One person's rows may not fit at once, and are still clipped as one.
        means = [self.module.trained[0].new_zeros(1, *shape) for shape in self._shapes]
        for some in np.array_split(rows, math.ceil(len(rows) / self.most)):
            for mean, gradient in zip(
                means, self._gradients(self.x[some], self.y[some]), strict=True
            ):
                mean += (gradient / len(rows)).sum(dim=0)
        return means

    def _clipped(self, gradients: list[Any]) -> Any:
        norms = _norms(gradients)
        # One NaN spreads to every weight, and would show that its row was in the batch.
        if not norms.isfinite().all():
            norms = _norms([gradient.nan_to_num_(0, 0, 0) for gradient in gradients])
        factors = (_MARGIN * self.study.model.training.clip / (norms + 1e-6)).clamp(max=1.0)
        return torch.cat([factors.to(one.dtype) @ one.reshape(len(one), -1) for one in gradients])


class Tallier(Clipper):
    """A row's place in the tally stands for its gradient, and is bounded and summed in that way."""

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [(2, len(SCORES))]

    def _gradients(self, x: Any, y: Any) -> list[Any]:
        like = self.module.trained[0]
        with torch.no_grad():
            outputs = outputs_of(self.module, x.to(like.device)).cpu().double().numpy()
        return [self.study.model.training.clip * like.new_tensor(tallied(outputs, y.numpy()))]


def losses(study: Study, outputs: Any, y: Any) -> Any:
    if study.target.continuous:
        return (outputs[:, 0] - y) ** 2 / 2
    if outputs.shape[1] == 1:
        return torch.nn.functional.softplus((1 - 2 * y) * outputs[:, 0])
    return torch.nn.functional.cross_entropy(outputs, y.long(), reduction="none")


def _pieces(rows: Ints, units: Ints, most: int) -> list[Ints]:
    """Of about one size. Cuts fall between units, and only a single unit has more than `most`."""
    own, pieces, at = units[rows], [], 0
    while at < len(rows):
        left = len(rows) - at
        end = at + math.ceil(left / math.ceil(left / most))
        if end < len(rows):
            end = int(np.searchsorted(own, own[end], "right" if own[end] == own[at] else "left"))
        pieces.append(rows[at:end])
        at = end
    return pieces


def _norms(gradients: list[Any]) -> Any:
    blocks = []
    for gradient in gradients:
        flat = gradient.reshape(len(gradient), -1)
        if whole := flat.shape[1] // _SQUARES * _SQUARES:
            blocks.append(flat[:, :whole].unflatten(1, (-1, _SQUARES)).norm(dim=2))
        if whole < flat.shape[1]:
            blocks.append(flat[:, whole:].norm(dim=1, keepdim=True))
    return torch.cat(blocks, dim=1).norm(dim=1)


def _by_person(gradients: list[Any], units: Ints) -> list[Any]:
    _, people, counts = np.unique(units, return_inverse=True, return_counts=True)
    index = torch.tensor(people, device=gradients[0].device)
    shares = gradients[0].new_tensor(1 / counts[people])
    for at, gradient in enumerate(gradients):
        total = gradient.new_zeros(len(counts), *gradient.shape[1:])
        gradient.mul_(shares.view(-1, *[1] * (gradient.ndim - 1)))
        # In place, so that only one layer's gradients are held twice.
        gradients[at] = total.index_add_(0, index, gradient)
    return gradients

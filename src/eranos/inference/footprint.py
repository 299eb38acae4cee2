"""The memory that a row takes in a module, measured on the probes, and how many rows fit."""

from dataclasses import dataclass
from typing import Any

import torch

from eranos.inference.gradients import outputs_of, trainable, working_copy

_MOST_ROWS = 2048
# The most bytes in a physical batch on a processor, and the part of a GPU's free memory.
_BYTES, _PART = 2**29, 0.5
# A processor gains no speed from a batch that has both more rows and more bytes than these.
_ENOUGH_ROWS, _ENOUGH_BYTES = 64, 2**26
# What passes through memory, over the largest output. A 3 by 3 convolution is unfolded ninefold.
_PASSING = 12


@dataclass(frozen=True)
class Footprint:
    """Bytes for each row, in a forward pass and in training.

    `coarse` says that some layer works in half precision.
    """

    forward: int
    training: int
    coarse: bool

    @classmethod
    def of(cls, module: Any, probes: Any) -> "Footprint":
        own, outputs = working_copy(module), [1]

        def note(layer: Any, given: Any, output: Any) -> None:
            made = output if isinstance(output, tuple) else (output,)
            outputs.extend(one.nbytes for one in (*given, *made) if torch.is_tensor(one))

        for layer in own.modules():
            layer.register_forward_hook(note)
        # The difference leaves out the weights, which a backward pass keeps too.
        one, two = (_kept(own, probes[:rows]) for rows in (1, 2))
        forward, gradients = _PASSING * max(outputs) // 2, [p.nbytes for p in trainable(own)]
        training = forward + max(two - one, 0) + sum(gradients) + 2 * max(gradients)
        return cls(forward, training, any(p.element_size() < 4 for p in own.parameters()))

    def rows_at_once(self, device: Any = None, *, training: bool = True) -> int:
        if training and self.coarse:
            # Its rounding varies with the batch, by enough that one row would move the others.
            return 1
        row = self.training if training else self.forward
        room = float(min(_BYTES, max(_ENOUGH_ROWS * row, _ENOUGH_BYTES)))
        if (device := torch.device(device or "cpu")).type == "cuda":
            idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            room = _PART * (torch.cuda.mem_get_info(device)[0] + idle)
        return max(min(int(room / row), _MOST_ROWS), 1)


def _kept(module: Any, x: Any) -> int:
    """The bytes that a forward pass keeps for the backward one."""
    kept = {}

    def note(tensor: Any) -> Any:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda one: one):
        outputs_of(module, x)
    return sum(kept.values())

"""A torch module's weights as one vector, and its gradients one row at a time."""

import copy
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator

from eranos.arrays import Floats
from eranos.errors import InputError
from eranos.inference.inputs import Named, joined, mapped, tensors_of
from eranos.models import FAILURES

# A frozen weight of so many numbers is shared among the copies of a module.
_SHARED = 2**12


def trainable(module: Any) -> list[Any]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def weights_of(module: Any) -> Floats:
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in trainable(module)])
    return np.asarray(flat.cpu(), dtype=np.float64)


def load_weights(module: Any, weights: Floats) -> None:
    parameters = trainable(module)
    parts = torch.tensor(weights).split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data.copy_(part.view_as(parameter))


def outputs_of(module: Any, x: Any) -> Any:
    """A row of outputs for each row of `x`."""
    outputs = module(**x.tensors) if isinstance(x, Named) else module(x)
    logits: Any = outputs["logits"] if isinstance(outputs, Mapping) else outputs
    return getattr(logits, "logits", logits).reshape(len(x), -1)


def working_copy(module: Any) -> Any:
    """A copy that shares the memory of the large frozen weights. It can be moved to a device."""
    frozen = (p for p in module.parameters() if not p.requires_grad and p.numel() >= _SHARED)
    shared = {
        id(p): torch.nn.Parameter(p.data, requires_grad=False)
        for p in frozen
        if type(p) is torch.nn.Parameter
    }
    return copy.deepcopy(module, shared)


@contextmanager
def per_row(module: Any, device: str | None = None) -> Iterator[Any]:
    """A copy in which a backward pass leaves each row's gradient in `grad_sample`.

    Hooks, since Opacus's ghost clipping does not clip a loss of shape (rows, 1). Dropout is off,
    and frozen normalization uses its stored statistics, so that no row affects another.
    """
    own = working_copy(module).train(False).to(device)
    for layer in own.modules():
        layer.training = any(p.requires_grad for p in layer.parameters(recurse=False))
        if getattr(layer, "inplace", False):  # which backward hooks cannot follow
            layer.inplace = False
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        yield GradSampleModule(own, loss_reduction="sum")


def row_gradients(module: Any, x: Any, loss: Any) -> list[Any]:
    """`loss` turns the outputs into one number for each row."""
    module.zero_grad(set_to_none=True)
    loss(outputs_of(module, x)).sum().backward()
    for parameter in trainable(module):
        if parameter.grad_sample is None:  # the forward pass does not use it
            parameter.grad_sample = parameter.new_zeros(len(x), *parameter.shape)
    return [parameter.grad_sample for parameter in trainable(module)]


def jacobians(module: Any, weights: Floats, x: Any) -> tuple[Floats, Any]:
    """The outputs, and for each row and output its gradient, as a float32 tensor."""
    load_weights(module, weights)
    with torch.no_grad():
        outputs = outputs_of(module, x)
    gradients = [
        torch.cat([g.flatten(1) for g in row_gradients(module, x, lambda f, c=c: f[:, c])], dim=1)
        for c in range(outputs.shape[1])
    ]
    return np.asarray(outputs.cpu(), dtype=np.float64), torch.stack(gradients, dim=1).float().cpu()


def check_private(module: Any, probes: Any) -> None:
    """Refuse a module in which one row can change another's gradient. This reads public rows."""
    if not trainable(module):
        raise InputError("The module has no trainable weights. Set requires_grad on some.")
    if any(parameter.element_size() < 4 for parameter in trainable(module)):
        raise InputError("Half precision is too coarse to bound a gradient. Train in float32.")
    if faults := ModuleValidator.validate(working_copy(module).train(), strict=False):
        raise InputError(
            f"Opacus cannot make the module private: {str(faults[0]).split('. ')[0]}. Freeze that "
            "layer or replace it, as with GroupNorm or LayerNorm for batch normalization."
        )
    try:
        fault = _fault(module, probes)
    except FAILURES as error:
        raise InputError(
            f"The module fails on the probes: {error!s:.200}. It must take inputs of any number "
            "of rows, even one, and return one tensor with as many, or that as `logits`. Opacus "
            "also needs each trainable layer's input to have those rows, so freeze one that takes "
            "positions alone."
        ) from error
    if fault:
        raise InputError(f"Clipping cannot bound a row's effect on this module: {fault}.")


def _fault(module: Any, probes: Any) -> str | None:
    first, others = probes[:1], [probes[1:3], probes[3:8]]
    if any(tensor.is_floating_point() for tensor in tensors_of(probes)):
        # Probes often share a range, which would hide a layer that scales by the batch's.
        others += [_scaled(probes[1:3], 1), _scaled(probes[1:3], -1)]
    own = _awake(module)
    before = _checksums(own)
    with torch.enable_grad():
        output = outputs_of(own, first)
        parts = torch.autograd.grad(output[0, 0], trainable(own), materialize_grads=True)
    expected = torch.cat([one.detach().reshape(-1) for one in (output, *parts)])
    with torch.no_grad():
        outputs_of(own, probes[:16])
    renormalized = any(getattr(layer, "max_norm", None) for layer in own.modules())
    if renormalized or _checksums(own) != before:
        return "its forward pass changes its own weights. Remove max_norm, or the layer that does"
    with per_row(own) as hooked:
        for batch in (first, *(joined([first, some]) for some in others)):
            seen: list[Any] = []
            rows = row_gradients(hooked, batch, lambda f, seen=seen: seen.append(f) or f[:, 0])
            found = torch.cat([one[0].detach().reshape(-1) for one in (*seen, *rows)])
            whole = all(len(one) == len(batch) for one in rows)
            if whole and (found - expected).norm() <= 1e-3 * expected.norm():
                continue
            if len(batch) > 1:
                return (
                    "a row's gradient depends on the other rows. Remove the layer that mixes them, "
                    "and freeze any whose input has no row for each example, such as positions"
                )
            return (
                "Opacus's gradient is not autograd's. Use each weight only through its own layer, "
                "and dropout only as torch.nn.Dropout"
            )
    return None


def _scaled(x: Any, sign: int) -> Any:
    """Decimals, but for a mask, far out of their range."""
    far = mapped(lambda one: sign * (30 * one + 7) if one.is_floating_point() else one, x)
    if isinstance(x, Named):
        return Named({n: x.tensors[n] if "mask" in n else one for n, one in far.tensors.items()})
    return far


def _awake(module: Any) -> Any:
    """A copy with no matrix of zeros, such as LoRA's B, which hides the gradients before it."""
    own, generator = working_copy(module), torch.Generator().manual_seed(0)
    for parameter in trainable(own):
        if parameter.ndim > 1 and not parameter.any():
            parameter.data.normal_(std=0.02, generator=generator)
    return own


def _checksums(module: Any) -> list[int]:
    return [zlib.crc32(bytes_of(tensor)) for tensor in module.state_dict().values()]


def bytes_of(tensor: Any) -> Any:
    """Without a copy, where it lies in one piece."""
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data

"""A torch module's weights as one vector, and its gradients one row at a time."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator

from eranos.arrays import Floats
from eranos.errors import InputError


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
    outputs = module(x)
    return getattr(outputs, "logits", outputs).reshape(len(x), -1)


@contextmanager
def per_row(module: Any, device: str | None = None) -> Iterator[Any]:
    """A copy in which a backward pass leaves each row's gradient in `grad_sample`.

    Hooks, since Opacus's ghost clipping does not clip a loss of shape (rows, 1). Dropout is off,
    and frozen normalization uses its stored statistics, so that no row affects another.
    """
    own = copy.deepcopy(module).train(False).to(device)
    for layer in own.modules():
        layer.training = any(p.requires_grad for p in layer.parameters(recurse=False))
    own.training = True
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
    slopes = [
        torch.cat([g.flatten(1) for g in row_gradients(module, x, lambda f, c=c: f[:, c])], dim=1)
        for c in range(outputs.shape[1])
    ]
    return np.asarray(outputs.cpu(), dtype=np.float64), torch.stack(slopes, dim=1).float().cpu()


def check_private(module: Any, probes: Any) -> None:
    """Refuse a module in which one row can change another's gradient. This reads public rows."""
    if not trainable(module):
        raise InputError("The module has no trainable weights. Set requires_grad on some.")
    if any(parameter.element_size() < 4 for parameter in trainable(module)):
        raise InputError("Half precision is too coarse to bound a gradient. Train in float32.")
    if faults := ModuleValidator.validate(copy.deepcopy(module).train(), strict=False):
        raise InputError(
            f"Opacus cannot make the module private: {str(faults[0]).split('. ')[0]}. Freeze that "
            "layer or replace it, as with GroupNorm or LayerNorm for batch normalization."
        )
    try:
        with per_row(module) as own:
            weights = weights_of(own)
            batches = ([0, 1, 2], [0, 3, 4, 5, 6])
            found = [jacobians(own, weights, probes[rows]) for rows in batches]
    except (IndexError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The module fails on the probes: {error!s:.200}. It must take one tensor with a "
            "row for each example, and return a row of outputs for each."
        ) from error
    one, other = (np.append(outputs[0], slopes[0]) for outputs, slopes in found)
    if not (len(found[0][1]) == 3 and np.allclose(one, other, rtol=1e-3, atol=1e-4)):
        raise InputError(
            "In this module one row's gradient depends on the other rows of its batch, or is not "
            "finite, so clipping cannot bound it. Remove the layer that mixes rows."
        )

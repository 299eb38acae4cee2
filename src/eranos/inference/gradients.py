"""A torch module's weights as one vector, and its gradients one row at a time."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.layers import DPGRU, DPLSTM, DPRNN

from eranos.arrays import Bools, Floats
from eranos.inference.inputs import Named

# A frozen weight of so many numbers is shared among the copies of a module.
_SHARED = 2**12


def trainable(module: Any) -> list[Any]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flattened(parameters: Iterable[Any]) -> Any:
    return torch.cat([parameter.detach().reshape(-1) for parameter in parameters])


def weights_of(module: Any) -> Floats:
    return np.asarray(flattened(trainable(module)).cpu(), dtype=np.float64)


def mask_of(parameters: Iterable[Any], module: Any) -> Bools:
    """Which of the module's weights are in these parameters."""
    own, trained = set(map(id, parameters)), trainable(module)
    return np.repeat([id(one) in own for one in trained], [one.numel() for one in trained])


def load_weights(module: Any, weights: Any) -> None:
    """`weights` is an array or a tensor."""
    parameters = module.trained if isinstance(module, _PerRow) else trainable(module)
    flat = weights if torch.is_tensor(weights) else torch.tensor(weights)
    parts = flat.split([parameter.numel() for parameter in parameters])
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


class _PerRow(GradSampleModule):  # type: ignore[misc]
    """Opacus's hooks mode, with its backward hooks on the layers' outputs and not on the layers.

    There they survive a change in place, such as a ResNet's `out += identity`. Each output also has
    a zero added, and a backward pass to that zero spares the summed gradients, which go unused.
    """

    def __init__(self, module: Any) -> None:
        super().__init__(module, loss_reduction="sum")
        while self.autograd_grad_sample_hooks:
            self.autograd_grad_sample_hooks.pop().remove()
        self.trained = trainable(module)
        self.zero = self.trained[0].new_zeros((), requires_grad=True)
        # Opacus hooks the linear parts of its recurrent layers.
        layers = dict.fromkeys(self.iterate_submodules(module))
        self.hooked = [layer for layer in layers if type(layer) not in (DPGRU, DPLSTM, DPRNN)]
        for layer in self.hooked:
            self.autograd_grad_sample_hooks.append(layer.register_forward_hook(self._capture))

    def forget(self) -> None:
        """Drop all that a pass left, so that one that failed adds nothing to the next."""
        for layer in self.hooked:
            vars(layer).pop("activations", None)
            vars(layer).pop("max_batch_len", None)
        for parameter in self.trained:
            vars(parameter).pop("_current_grad_sample", None)
            parameter.grad_sample, parameter._forward_counter = None, 0

    def _capture(self, layer: Any, given: Any, output: Any) -> Any:
        if not torch.is_grad_enabled():
            return output
        self.capture_activations_hook(layer, given, output)
        output = output + self.zero
        output.register_hook(
            lambda back: self.capture_backprops_hook(layer, None, (back,), "sum", batch_first=True)
        )
        return output


@contextmanager
def per_row(module: Any, device: str | None = None) -> Iterator[Any]:
    """A copy for `row_gradients`.

    Hooks, since Opacus's ghost clipping does not clip a loss of shape (rows, 1). Dropout is off,
    and frozen normalization uses its stored statistics, so that no row affects another.
    """
    own = working_copy(module).train(False).to(device)
    for layer in own.modules():
        layer.training = any(p.requires_grad for p in layer.parameters(recurse=False))
        if getattr(layer, "inplace", False):  # it could change an input that a hook has kept
            layer.inplace = False
    hooked = _PerRow(own)
    try:
        with full_precision(), torch.enable_grad():
            yield hooked
    finally:
        # The hooks make a cycle, which would keep the copy on a GPU until the next collection.
        hooked.remove_hooks()


@contextmanager
def full_precision() -> Iterator[None]:
    """No autocast and no TF32. Their rounding varies with the batch, so a row moves the others."""
    backends = torch.backends
    with ExitStack() as stack:
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        try:
            convolutions, products = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
        except RuntimeError:  # the caller chose by torch's newer flags, which do not mix with these
            owners = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
            for owner in (*owners, backends.mkldnn.conv, backends.mkldnn.matmul):
                stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
                owner.fp32_precision = "ieee"
        else:
            stack.callback(setattr, backends.cudnn, "allow_tf32", convolutions)
            backends.cudnn.allow_tf32 = False
            if products != "highest":
                stack.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
        yield


def row_gradients(module: Any, x: Any, loss: Any) -> list[Any]:
    """`loss` turns the outputs into one number for each row."""
    try:
        torch.autograd.grad(loss(outputs_of(module, x)).sum(), module.zero, allow_unused=True)
        # A weight that the forward pass does not use has none.
        return [
            p.new_zeros(len(x), *p.shape) if p.grad_sample is None else p.grad_sample
            for p in module.trained
        ]
    finally:
        module.forget()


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


def bytes_of(tensor: Any) -> Any:
    """Without a copy, where it lies in one piece."""
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data

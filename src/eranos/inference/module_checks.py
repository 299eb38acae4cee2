"""Refuse a module whose gradients clipping cannot bound, and name what works in each layer's place.

The checks read public rows only.
"""

import zlib
from typing import Any

import torch
from opacus.layers import DPGRU, DPLSTM, DPRNN, DPMultiheadAttention
from opacus.validators import ModuleValidator
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from eranos.errors import InputError
from eranos.inference.gradients import (
    bytes_of,
    full_precision,
    outputs_of,
    per_row,
    row_gradients,
    trainable,
    working_copy,
)
from eranos.inference.inputs import Named, joined, mapped, tensors_of
from eranos.models import FAILURES

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_OF_OPACUS = (DPGRU, DPLSTM, DPRNN, DPMultiheadAttention)
_REPLACEMENTS = {
    nn.GRU: "opacus.layers.DPGRU with batch_first=True",
    nn.LSTM: "opacus.layers.DPLSTM with batch_first=True",
    nn.RNN: "opacus.layers.DPRNN with batch_first=True",
    nn.GRUCell: "opacus.layers.dp_rnn.DPGRUCell",
    nn.LSTMCell: "opacus.layers.dp_rnn.DPLSTMCell",
    nn.RNNCell: "opacus.layers.dp_rnn.DPRNNCell",
    nn.MultiheadAttention: "opacus.layers.DPMultiheadAttention with batch_first=True",
    nn.EmbeddingBag: "torch.nn.Embedding, and then a sum or a mean",
}
_TOLERANCE = 1e-3


def check_private(module: Any, probes: Any) -> None:
    """Refuse a module in which one row can change another's gradient."""
    if not trainable(module):
        raise InputError("The module has no trainable weights. Set requires_grad on some.")
    if faults := ModuleValidator.validate(working_copy(module).train(), strict=False):
        reason = f"{str(faults[0]).split('. ')[0]}. Freeze that layer or replace it."
        raise InputError(f"Opacus cannot make the module private. {_remedies(module) or reason}")
    try:
        with full_precision():
            fault = _fault(module, probes)
    except (*FAILURES, AssertionError) as error:
        if _runs(module, probes) and (remedies := _remedies(module)):
            raise InputError(f"Opacus cannot make the module private. {remedies}") from error
        raise InputError(
            f"The module fails on the probes: {error!s:.200}. It must take inputs of any number "
            "of rows, even one, and return one tensor with as many, or that as `logits`. Opacus "
            "also needs each trainable layer's input to have those rows, so freeze one that takes "
            "positions alone."
        ) from error
    if fault:
        cause, remedy = fault
        raise InputError(
            f"Clipping cannot bound a row's effect on this module: {cause}. "
            f"{_remedies(module) or remedy}"
        )


def _runs(module: Any, probes: Any) -> bool:
    try:
        with torch.no_grad():
            outputs_of(working_copy(module), probes[:2])
    except (*FAILURES, AssertionError):
        return False
    return True


def _remedies(module: Any) -> str:
    """A sentence for each kind of layer that is known not to work."""
    found: dict[tuple[str, str], list[str]] = {}
    for name, layer in module.named_modules():
        if remedy := _remedy(layer):
            found.setdefault((type(layer).__name__, remedy), []).append(name)
    return " ".join(f"For {kind}{_at(names)}, {remedy}." for (kind, remedy), names in found.items())


def _remedy(layer: Any) -> str | None:
    own = any(parameter.requires_grad for parameter in layer.parameters(recurse=False))
    if isinstance(layer, _BATCH_NORMS) and (own or not layer.track_running_stats):
        return "use torch.nn.GroupNorm" + (", or freeze it" if layer.track_running_stats else "")
    if getattr(layer, "max_norm", None):
        return "remove max_norm"
    if isinstance(layer, _OF_OPACUS) and trainable(layer) and not layer.batch_first:
        return "set batch_first=True"
    if not own:
        return None
    if isinstance(layer, _INSTANCE_NORMS) and layer.track_running_stats:
        return "set track_running_stats=False"
    if getattr(layer, "padding_mode", "zeros") != "zeros":
        return "pad in a layer before it, such as torch.nn.ReflectionPad2d"
    for kind, replacement in _REPLACEMENTS.items():
        if isinstance(layer, kind):
            return f"use {replacement}, or freeze it"
    return "freeze it, since it keeps buffers" if next(layer.buffers(), None) is not None else None


def _at(names: list[str]) -> str:
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f" at {names[0]!r}{more}" if names[0] else ""


def _fault(module: Any, probes: Any) -> tuple[str, str] | None:
    """A cause and a remedy."""
    first, others = probes[:1], [probes[1:3], probes[3:8]]
    if any(tensor.is_floating_point() for tensor in tensors_of(probes)):
        # Probes often share a range, which would hide a layer that scales by the batch's.
        others += [_scaled(probes[1:3], 1), _scaled(probes[1:3], -1)]
    own = _awake(module)
    before = _checksums(own)
    with torch.enable_grad():
        output = outputs_of(own, first)
        parts = torch.autograd.grad(output[0, 0], trainable(own), materialize_grads=True)
    with torch.no_grad():
        outputs_of(own, probes[:10])
    if any(getattr(layer, "max_norm", None) for layer in own.modules()) or before != _checksums(
        own
    ):
        return "its forward pass changes its own weights", "Remove the layer that does."
    expected = [output.detach()[0], *parts]
    allowed = _TOLERANCE * torch.stack([one.double().norm() for one in expected]).norm()
    if sorting := _given_sorted(own, first):
        return f"packing sorts the rows{_at(sorting)}, so Opacus gives each another's gradient", (
            "Give the layer the padded rows, and take each one's output at its own length."
        )
    names = [name for name, parameter in own.named_parameters() if parameter.requires_grad]
    with per_row(own) as hooked:
        # A module that sorts its rows may leave one in its place, but not in both of these.
        batches = [(joined([first, some]), 0) for some in others]
        for batch, place in ((first, 0), *batches, (joined([probes[1:10], first]), -1)):
            gaps = _gaps(hooked, batch, place, expected)
            if gaps.norm() <= allowed:
                continue
            wrong = ~(gaps[1:] <= allowed / len(gaps) ** 0.5)
            where = _at([name for name, bad in zip(names, wrong, strict=True) if bad] or [""])
            if len(batch) == 1:
                return f"Opacus's gradient is not autograd's{where}", (
                    "Use each weight only through its own layer, and dropout only as "
                    "torch.nn.Dropout."
                )
            if gaps[0] <= allowed / len(gaps) ** 0.5:
                return f"a row's gradient depends on the other rows{where}", (
                    "Freeze any layer whose input has no row for each example, such as an "
                    "embedding of positions, and keep the rows in their order."
                )
            return "a row's gradient depends on the other rows", "Remove the layer that mixes them."
    return None


def _given_sorted(module: Any, x: Any) -> list[str]:
    """The trained layers that get packed rows out of order. Probes of one length would hide it."""
    own, found = working_copy(module), list[str]()

    def note(name: str, *given: Any) -> None:
        if any(isinstance(one, PackedSequence) and one.sorted_indices is not None for one in given):
            found.append(name)

    for name, layer in own.named_modules():
        if trainable(layer) and isinstance(layer, _OF_OPACUS):
            layer.register_forward_pre_hook(
                lambda _, args, named, name=name: note(name, *args, *named.values()),
                with_kwargs=True,
            )
    with torch.no_grad():
        outputs_of(own, x)
    return found


def _gaps(hooked: Any, batch: Any, place: int, expected: list[Any]) -> Any:
    """For the row at `place`: how far off its outputs are, and its first output's gradients."""
    found: list[Any] = []

    def first_output(outputs: Any) -> Any:
        found.append(outputs.detach())
        return outputs[:, 0]

    gradients = row_gradients(hooked, batch, first_output)
    pairs = zip([*found, *gradients], expected, strict=True)
    return torch.tensor(
        [
            (rows[place] - one).norm().item() if len(rows) == len(batch) else torch.inf
            for rows, one in pairs
        ]
    ).double()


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

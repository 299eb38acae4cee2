"""Adam's learning rates, where a study leaves them open. They come from the public network alone.

The privacy noise outweighs the gradients, so Adam moves each weight by about its rate times the
root of the steps. A rate is therefore chosen by how much noise the network can bear. The last layer
has its own: on a pretrained model, a rate that lets a new head learn would ruin all below it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from eranos.arrays import Floats
from eranos.inference.gradients import load_weights, mask_of, outputs_of, working_copy
from eranos.inference.network import Network
from eranos.messages.release import Head
from eranos.privacy.isolation import generators_of, reseeded

_PROBES = 32
# The deviation of the noise on a weight below the last layer, at most.
_MOST_NOISE = 0.18
# Training undoes noise up to this length over all the weights, so a small network can bear more.
_UNDONE = 18.0
# Otherwise what the last layer sees must stay so alike, by centered kernel alignment.
_ALIKE, _FACTOR = 0.6, 0.8
# The noise of the last layer on the outputs: in log odds, and in units of a number's scale.
_ON_OUTPUTS = {False: 1.5, True: 0.5}


class Rates(NamedTuple):
    body: float
    head: Head | None = None

    def parts(self, count: int) -> list[tuple[slice, float]]:
        """So many weights in consecutive parts, each with its rate."""
        if not (head := self.head):
            return [(slice(0, count), self.body)]
        before, after = slice(0, head.first), slice(head.last + 1, count)
        parts = [(before, self.body), (head.weights, head.learning_rate), (after, self.body)]
        return [(part, rate) for part, rate in parts if part.start < part.stop]


def automatic_rates(network: Network, steps: int, *, number: bool) -> Rates:
    """`number` says that the output is a number, and no log odds."""
    module, start = working_copy(network._module), network._start
    direction, own = np.random.RandomState(0).normal(size=len(start)), generators_of(module)
    called: list[tuple[Any, Any]] = []
    for layer in module.modules():
        if any(one.requires_grad for one in layer.parameters(recurse=False)):
            layer.register_forward_hook(lambda one, given, _: called.append((one, given[:1])))

    def run(noise: Floats) -> tuple[Floats, Floats]:
        """The outputs, and what the last trained layer sees."""
        load_weights(module, start + noise)
        called.clear()
        # A random layer draws alike each time.
        with torch.no_grad(), reseeded(own, seed=0):
            outputs = outputs_of(module, network._probes[:_PROBES])
        return _rows(outputs), _rows(next(iter(called[-1][1]), outputs))

    _, features = run(0 * direction)
    head = mask_of(called[-1][0].parameters(recurse=False), module)
    body, least = _MOST_NOISE, _UNDONE / math.sqrt(len(start))
    while body > least and alignment(features, run(body * direction * ~head)[1]) < _ALIKE:
        body = max(_FACTOR * body, least)
    noisy = body * direction * ~head
    moved = (run(noisy + body * direction * head)[0] - run(noisy)[0]) / body
    # A layer that moves nothing, or nothing finite, is given the rate of the rest.
    reach = float(np.sqrt(np.mean(moved**2)))
    last = min(_ON_OUTPUTS[number] / reach, 100.0) if reach > 0 else body
    body = last if head.all() else min(body, last) if number else body
    rate, last_rate = (float(f"{one / math.sqrt(steps):.2g}") for one in (body, max(last, body)))
    first, final = np.flatnonzero(head)[[0, -1]].tolist()
    apart = Head(first=first, last=final, learning_rate=last_rate) if last_rate > rate else None
    return Rates(max(rate, 1e-6), apart)


def alignment(first: Floats, second: Floats) -> float:
    """How far two sets of features agree on which rows are alike (Kornblith et al. 2019)."""
    centered = (one - one.mean(axis=0) for one in (first, second))
    a, b = (np.triu(one @ one.T, 1).ravel() for one in centered)
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300))


def _rows(tensor: Any) -> Floats:
    # A recurrent layer may be given a packed sequence, whose numbers are its `data`.
    return np.asarray(tensor.data.reshape(len(tensor.data), -1).double().nan_to_num(0, 0, 0))

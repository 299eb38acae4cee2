"""A release by DP-SGD, from a party's rows to the update that passes the gate.

Opacus computes and clips the gradients. The batches, the noise and the divisor are ours.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from opacus.optimizers import DPOptimizer

from eranos.arrays import Floats, Ints
from eranos.devices import checked_device
from eranos.display.text import meter
from eranos.errors import InputError
from eranos.inference.gradients import (
    load_weights,
    outputs_of,
    per_row,
    row_gradients,
    trainable,
    working_copy,
)
from eranos.inference.inputs import finite_rows, tensors_of
from eranos.inference.network import Network
from eranos.messages.release import Release, Update, start_hash
from eranos.models import FAILURES
from eranos.party.charging import prepared
from eranos.party.frames import as_table
from eranos.party.intake import Intake, selected_rows
from eranos.party.statistics import labeled
from eranos.privacy.accounting import DP_SGD, Event, composed_epsilon
from eranos.privacy.budget import Cost, Request
from eranos.privacy.dp_sgd import Entropy, divisor_for, noised, poisson, sampler_of, training_events
from eranos.privacy.gaussian_mechanism import noised_exactly
from eranos.privacy.isolation import generators_of, reseeded
from eranos.privacy.slips import Prepared
from eranos.study.encoding import Encoding
from eranos.study.records import MOST_WEIGHTS
from eranos.study.rows import Rows
from eranos.study.terms import Study

_REREAD = 64

_CHECKPOINTS = 5
# Gradients are clipped this much inside the bound, for the rounding of float32 sums.
_MARGIN = 1 - 1e-3
# The most rows in one backward pass, and the most numbers in their gradients.
_ROWS, _NUMBERS = 2048, 2**25


@dataclass(frozen=True, eq=False)
class Examples:
    """`units` numbers each row's person from 0, or the row itself. A unit's rows are adjacent."""

    x: Any
    y: Any
    units: Ints

    @property
    def count(self) -> int:
        return int(self.units[-1]) + 1 if len(self.units) else 0

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding, x: Any = None) -> "Examples":
        """From rows that were already selected."""
        x = torch.tensor(rows.x.T, dtype=torch.float32) if x is None else x
        y = torch.tensor(rows.y, dtype=torch.float32)
        if not encoding.study.privacy.unit:
            return cls(x, y, np.arange(len(rows)))
        order = np.argsort(rows.person, kind="stable")
        return cls(x[order], y[order], np.unique(rows.person[order], return_inverse=True)[1])


def read_examples(encoding: Encoding, data: Any, network: Network) -> tuple[Examples, Intake]:
    """The examples, and what the party should hear about them."""
    study, x, steady = encoding.study, None, None
    if study.model.module:
        x, table = _inputs_and_table(encoding, data, network)
        steady, data = None if _augmented(data, x, network) else _flat(x), table
    elif isinstance(data, tuple):
        data = as_table(study, *data)
    rows, intake = selected_rows(encoding, data, inputs=steady)
    examples = Examples.of(rows, encoding, None if x is None else x[rows.group])
    if len(rows) and (bad := int((~finite_rows(examples.x)).sum())):
        intake = intake.noting(
            f"NaN or infinity is in {bad:,} of the inputs. Mend or remove those rows."
        )
    return examples, replace(intake, count=examples.count)


def trained(
    study: Study,
    network: Network,
    examples: Examples,
    event: Event,
    entropy: Entropy,
    *,
    start: Floats | None = None,
    earlier: Update | None = None,
    device: str | None = None,
    show: Callable[[int, int], None] = lambda done, total: None,
) -> Update:
    """Run the steps of `event`. A later round reuses the count that the `earlier` one paid for."""
    training, start = study.model.training, network._start if start is None else start
    count_multiplier = earlier.count_multiplier if earlier else event.count_multiplier or 0.0
    if earlier:
        count = earlier.noisy_count
    else:
        exact = np.array([float(examples.count)])
        count = float(noised_exactly(exact, 1, count_multiplier, sampler_of(entropy))[0])
    divisor = divisor_for(event.rate, count, count_multiplier)
    parts = max(min(_CHECKPOINTS * event.steps // training.steps, event.steps), 1)
    stages = np.arange(event.steps) * parts // event.steps
    weights, checkpoints = start.copy(), np.zeros((parts, len(start)))
    # With known draws in a random layer, one more row would give every later row other ones.
    with (
        per_row(network._module, checked_device(device)) as module,
        reseeded(generators_of(module)),
    ):
        summed = clipped_sum(study, module, examples)
        for step, stage in enumerate(stages):
            checkpoints[stage] += weights
            load_weights(module, weights)
            # An empty batch is a step like any other.
            rows = np.flatnonzero(poisson(examples.count, event.rate, entropy)[examples.units])
            gradient = noised(summed(rows), training.clip, event.multiplier, entropy)
            weights -= training.learning_rate / divisor * gradient
            show(step + 1, event.steps)
    path = np.vstack([checkpoints / np.bincount(stages)[:, None], weights - start])
    return Update(
        multiplier=event.multiplier,
        steps=event.steps,
        count_multiplier=count_multiplier,
        start=start_hash(start),
        counted=earlier is None,
        noisy_count=count,
        divisor=divisor,
        path=path.astype(np.float32) if len(start) > MOST_WEIGHTS else path,
    )


def clipped_sum(study: Study, module: Any, examples: Examples) -> Callable[[Ints], Floats]:
    """From some whole units' rows to the sum of each unit's clipped mean gradient."""
    parameters = trainable(module)
    device, size = parameters[0].device, sum(parameter.numel() for parameter in parameters)
    optimizer = DPOptimizer(
        torch.optim.SGD(parameters),
        noise_multiplier=0,
        max_grad_norm=_MARGIN * study.model.training.clip,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    most = min(_ROWS, math.ceil(_NUMBERS / size))

    def accumulate(rows: Ints) -> Floats:
        x, y = examples.x[rows].to(device), examples.y[rows].to(device)
        gradients = row_gradients(module, x, lambda outputs: _losses(study, outputs, y))
        if study.privacy.unit:
            gradients = _by_person(gradients, examples.units[rows])
        # One NaN spreads to every weight, and would show that its row was in the batch.
        if np.isfinite(total := clipped(gradients)).all():
            return total
        return clipped([gradient.nan_to_num(0, 0, 0) for gradient in gradients])

    def clipped(gradients: list[Any]) -> Floats:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad_sample, parameter.summed_grad = gradient, None
        optimizer.clip_and_accumulate()
        return np.asarray(torch.cat([p.summed_grad.reshape(-1) for p in parameters]).cpu(), float)

    def summed(rows: Ints) -> Floats:
        # Cuts fall between units, so that a person is clipped once.
        units = examples.units[rows]
        pieces = np.split(rows, np.searchsorted(units, units[most::most]))
        return sum((accumulate(piece) for piece in pieces if len(piece)), np.zeros(size))

    return summed


def events_for(study: Study, epsilon: float | None, rounds: int = 1) -> Sequence[Event]:
    """None is for a simulation without noise."""
    training = study.model.training
    if epsilon is None:
        return [Event(0.0, DP_SGD, rate=training.rate, steps=training.steps // rounds)] * rounds
    return training_events(epsilon, study.privacy.delta, training.rate, training.steps, rounds)


def round_epsilon(study: Study, events: Sequence[Event], index: int, total: float) -> float:
    """What one round would cost by itself."""
    return total if len(events) == 1 else composed_epsilon([events[index]], study.privacy.delta)


@dataclass(frozen=True, eq=False)
class Run:
    """One request to train. `epsilon` is the total, if it is one round of several."""

    encoding: Encoding
    network: Network
    request: Request
    event: Event
    epsilon: float

    @property
    def cost(self) -> Cost:
        privacy = self.encoding.study.privacy
        return Cost(self.event, privacy.unit, privacy.delta)

    def prepared(
        self,
        examples: Examples,
        intake: Intake,
        start: Floats | None = None,
        earlier: Update | None = None,
        *,
        device: str | None = None,
        progress: bool = False,
    ) -> Prepared:
        """Nothing of the run is kept or shown until its charge is committed with it."""
        study, request = self.encoding.study, self.request

        def draft() -> Release:
            with meter(f"Training at epsilon {request.epsilon:.3g}", progress=progress) as show:
                update = trained(
                    study, self.network, examples, self.event, os.urandom,
                    start=start, earlier=earlier, device=device, show=show,
                )  # fmt: skip
            return labeled(
                study, update, privacy="dp", party=request.party, epsilon=request.epsilon,
                cohort=request.cohort, round=request.round,
            )  # fmt: skip

        return prepared(
            self.encoding, request, intake, draft, count_noise=self.event.count_multiplier or 0,
            epsilon=self.epsilon,
        )  # fmt: skip


def _inputs_and_table(encoding: Encoding, data: Any, network: Network) -> tuple[Any, pd.DataFrame]:
    study = encoding.study
    names = [study.target.column, *filter(None, [study.privacy.unit])]
    try:
        given, *parts = _collated(data, network, len(names))
        listed = (part.tolist() if hasattr(part, "tolist") else list(part) for part in parts)
        count = len(next(iter(given.values())) if isinstance(given, Mapping) else given)
        cells = [np.array(column, dtype=object).reshape(count) for column in listed]
        table = pd.DataFrame(dict(zip(names, cells, strict=True)))
    except FAILURES:
        wanted = "(inputs, targets, people)" if study.privacy.unit else "(inputs, targets)"
        raise InputError(
            f"A module of your own trains on {wanted}, all of one length, with inputs of one "
            "shape. Give those, or a Dataset of them."
        ) from None
    x, module = network._like_probes(given), working_copy(network._module)
    try:
        # Now, since a failure in training would depend on which rows were sampled. On a copy, so
        # that nothing of the rows can stay in the public module.
        with torch.no_grad(), reseeded([]):
            for some in x.split(256) if len(x) else ():
                outputs_of(module, some)
    except FAILURES as error:
        raise InputError(
            f"The module fails on some of the inputs: {error!s:.200}. Mend or remove them."
        ) from error
    return x, table


def _augmented(data: Any, x: Any, network: Network) -> bool:
    """Whether a Dataset's inputs differ at each reading, and so cannot be in its fingerprint."""
    if not (isinstance(data, torch.utils.data.Dataset) and hasattr(data, "__len__") and len(x)):
        return False
    some = torch.utils.data.Subset(data, range(min(len(x), _REREAD)))
    again = network._like_probes(_collated(some, network, 0)[0])
    return not torch.allclose(_flat(again), _flat(x[:_REREAD]), rtol=0, atol=0, equal_nan=True)


def _flat(x: Any) -> Any:
    first, *others = tensors_of(x)
    if not others:
        return first
    return torch.cat([one.double()[..., None].flatten(1) for one in (first, *others)], dim=1)


def _collated(data: Any, network: Network, columns: int) -> Any:
    if not isinstance(data, torch.utils.data.Dataset):
        return data if isinstance(data, tuple | list) else None
    generators, items = generators_of(data), list[Any]()
    unread = (data[i] for i in range(len(data))) if hasattr(data, "__len__") else (x for x in data)
    while True:
        # Draws of its own for each item, or one more row would change every later augmentation.
        with reseeded(generators):
            if (item := next(unread, unread)) is unread:
                break
        items.append(item)
    return (
        torch.utils.data.default_collate(items) if items else (network._probes[:0], *[[]] * columns)
    )


def _losses(study: Study, outputs: Any, y: Any) -> Any:
    if study.target.continuous:
        return (outputs[:, 0] - y) ** 2 / 2
    if outputs.shape[1] == 1:
        return torch.nn.functional.softplus((1 - 2 * y) * outputs[:, 0])
    return torch.nn.functional.cross_entropy(outputs, y.long(), reduction="none")


def _by_person(gradients: list[Any], units: Ints) -> list[Any]:
    _, people, counts = np.unique(units, return_inverse=True, return_counts=True)
    index, means = torch.tensor(people, device=gradients[0].device), []
    for gradient in gradients:
        shares = gradient.new_tensor(1 / counts[people]).view(-1, *[1] * (gradient.ndim - 1))
        total = gradient.new_zeros(len(counts), *gradient.shape[1:])
        means.append(total.index_add_(0, index, gradient * shares))
    return means

"""A release by DP-SGD, from a party's rows to the update that passes the gate.

Opacus computes each row's gradient. The batches, the clipping, the noise and the divisor are ours.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from eranos.arrays import Floats, Ints
from eranos.devices import checked_device
from eranos.display.progress import meter
from eranos.inference.gradients import load_weights, per_row
from eranos.inference.inputs import finite_rows
from eranos.inference.learning_rate import Rates, automatic_rates
from eranos.inference.network import Network
from eranos.messages.release import Release, Tally, Update, start_hash
from eranos.party.charging import prepared
from eranos.party.clipping import Clipper, Tallier
from eranos.party.datasets import inputs_and_table
from eranos.party.descent import Descent
from eranos.party.frames import as_table
from eranos.party.intake import Intake
from eranos.party.statistics import labeled
from eranos.party.training_rows import selected_rows
from eranos.privacy.accounting import DP_SGD, Event, composed_epsilon
from eranos.privacy.budget import Cost, Request
from eranos.privacy.dp_sgd import Entropy, divisor_for, poisson, sampler_of, training_events
from eranos.privacy.gaussian_mechanism import noised_exactly
from eranos.privacy.isolation import generators_of, reseeded
from eranos.privacy.slips import Prepared
from eranos.privacy.tensor_noise import drawn_ahead, noised
from eranos.study.encoding import Encoding
from eranos.study.kinds import is_network
from eranos.study.optimizers import optimizer_of, sgd_rate, tally_steps
from eranos.study.rows import Rows
from eranos.study.terms import Study


@dataclass(frozen=True, eq=False)
class Examples:
    """`units` numbers each row's person from 0, or the row itself. A unit's rows are adjacent."""

    x: Any
    y: Any
    units: Ints

    @property
    def count(self) -> int:
        return int(self.units[-1]) + 1 if len(self.units) else 0

    @property
    def warnings(self) -> list[str]:
        if bad := int((~finite_rows(self.x)).sum()):
            return [f"NaN or infinity is in {bad:,} of the inputs. Mend or remove those rows."]
        return []

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding, x: Any = None) -> "Examples":
        """From rows that were already selected."""
        x = torch.tensor(rows.x.T, dtype=torch.float32) if x is None else x
        y = torch.tensor(rows.y, dtype=torch.float32)
        if not encoding.study.privacy.unit:
            return cls(x, y, np.arange(len(rows)))
        order = np.argsort(rows.person, kind="stable")
        return cls(
            _taken(x, order), y[order], np.unique(rows.person[order], return_inverse=True)[1]
        )


def read_examples(encoding: Encoding, data: Any, network: Network) -> tuple[Examples, Intake]:
    """The examples, and what the party should hear about them."""
    x, table, steady = tabulated(encoding.study, data, network)
    rows, intake = selected_rows(encoding, table, inputs=steady)
    examples = Examples.of(rows, encoding, None if x is None else _taken(x, rows.group))
    return examples, replace(intake.noting(*examples.warnings), count=examples.count)


def tabulated(study: Study, data: Any, network: Network) -> tuple[Any, Any, Any]:
    """As `inputs_and_table`, for any study. One without a module has its inputs in the table."""
    if study.model.module:
        return inputs_and_table(study, data, network)
    return None, as_table(study, *data) if isinstance(data, tuple) else data, None


def trained(
    study: Study,
    network: Network,
    examples: Examples,
    event: Event,
    entropy: Entropy,
    *,
    start: Floats | None = None,
    earlier: Update | None = None,
    last: bool = True,
    device: str | None = None,
    show: Callable[[int, int], None] = lambda done, total: None,
) -> Update:
    """Run the steps of `event`. A later round reuses the count that the `earlier` one paid for.

    In the `last` round, a few of the steps release a tally in place of a gradient.
    """
    training, start = study.model.training, network._start if start is None else start
    count_multiplier = earlier.count_multiplier if earlier else event.count_multiplier or 0.0
    if earlier:
        count = earlier.noisy_count
    else:
        exact = np.array([float(examples.count)])
        count = float(noised_exactly(exact, 1, count_multiplier, sampler_of(entropy))[0])
    divisor = divisor_for(event.rate, count, count_multiplier)
    optimizer, device = optimizer_of(study), checked_device(device)
    rates = _rates(study, network, earlier)
    # With known draws in a random layer, one more row would give every later row other ones.
    with (
        per_row(network._module, device) as module,
        reseeded(generators_of(module)),
        drawn_ahead(entropy, 8 * len(start)) as noise,
    ):
        clipper = clipper_for(study, network, module, examples)
        weights = torch.tensor(start, dtype=torch.float64, device=clipper.home)
        learning = event.steps - (tally_steps(study, event.steps) if last else 0)
        descent = Descent(study, weights, learning, optimizer, rates, divisor)

        def released(summer: Clipper, step: int) -> Any:
            # An empty batch is a step like any other.
            rows = np.flatnonzero(poisson(examples.count, event.rate, entropy)[examples.units])
            total = noised(summer.summed(rows), training.clip, event.multiplier, noise)
            show(step + 1, event.steps)
            return total

        for step in range(learning):
            load_weights(module, weights)
            descent.step(released(clipper, step))
        path, tally = descent.path(start), None
        if learning < event.steps:
            load_weights(module, path[-2])
            tallier = clipper_for(study, network, module, examples, Tallier)
            counts = sum(released(tallier, step) for step in range(learning, event.steps))
            counts = np.asarray(torch.as_tensor(counts).cpu()).reshape(2, -1) / training.clip
            tally = Tally(steps=event.steps - learning, counts=counts)
    return Update(
        multiplier=event.multiplier,
        steps=event.steps,
        count_multiplier=count_multiplier,
        start=start_hash(start),
        counted=earlier is None,
        noisy_count=count,
        divisor=divisor,
        path=path,
        optimizer=optimizer if is_network(study) else None,
        learning_rate=rates.body if is_network(study) else None,
        head=rates.head,
        tally=tally,
    )


def _rates(study: Study, network: Network, earlier: Update | None) -> Rates:
    training = study.model.training
    if optimizer_of(study) == "sgd" or training.learning_rate:
        return Rates(sgd_rate(study))
    if earlier and earlier.optimizer == "adam" and earlier.learning_rate:
        return Rates(earlier.learning_rate, earlier.head)
    return automatic_rates(network, training.steps, number=study.target.continuous)


def clipper_for(
    study: Study, network: Network, module: Any, examples: Examples, kind: type[Clipper] = Clipper
) -> Clipper:
    """`module` is the network's, from `per_row`."""
    most = network._footprint.rows_at_once(module.zero.device)
    return kind(study, module, network._probes[:1], most, examples.x, examples.y, examples.units)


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
        training = study.model.training
        last = self.event.steps == training.steps or request.round == training.rounds

        def draft() -> Release:
            with meter(f"Training at epsilon {request.epsilon:.3g}", progress=progress) as show:
                update = trained(
                    study, self.network, examples, self.event, os.urandom,
                    start=start, earlier=earlier, last=last, device=device, show=show,
                )  # fmt: skip
            return labeled(
                study, update, privacy="dp", party=request.party, epsilon=request.epsilon,
                cohort=request.cohort, round=request.round,
            )  # fmt: skip

        return prepared(
            self.encoding, request, intake, draft, count_noise=self.event.count_multiplier or 0,
            epsilon=self.epsilon,
        )  # fmt: skip


def _taken(x: Any, rows: Ints) -> Any:
    """Without a copy if they are all in order, since images may fill the memory."""
    return x if np.array_equal(rows, np.arange(len(x))) else x[rows]

"""Simulate FedAvg (McMahan et al. 2017) in one process, on rows that you hold.

A client trains by plain SGD, or by DP-SGD through the code of a real release.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from eranos.arguments import check_choice, positive, whole
from eranos.arrays import Rng
from eranos.display.progress import tracked
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.horizontal.methods.scheme import Scheme
from eranos.horizontal.rounds import checked_names
from eranos.horizontal.run import Client, Run, averaged
from eranos.horizontal.scoring import SCORES, as_rows, logits_in, working_copy
from eranos.horizontal.states import Layout, Vector, canonical
from eranos.messages.release import Update
from eranos.privacy.accounting import checked_epsilon
from eranos.study.terms import Study

_Rows = Mapping[str, tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Training:
    """The final global model, and the record of the run. Neither is private."""

    model: Any
    run: Run
    privacy: str = "none"


def fedavg(
    model: Any,
    data: Mapping[str, tuple[Any, Any]],
    *,
    rounds: int = 10,
    epochs: int = 1,
    batch_size: int = 32,
    learning_rate: float = 0.1,
    loss: str = "cross-entropy",
    select: int | Callable[[int], Iterable[str]] | None = None,
    scheme: Scheme | None = None,
    epsilon: float | Mapping[str, float] | None = None,
    clip: float = 1.0,
    run: Run | None = None,
    device: str | None = None,
    rng: Rng = None,
    progress: bool = False,
) -> Training:
    """Train a copy of `model` by SGD on each client's rows, and average the clients' updates.

    A round moves the weights by sum_i n_i u_i / sum_i n_i, where client i has n_i rows and update
    u_i. Any noise is seeded and row counts are exact, so this is a simulation and **is not
    private**. `release_rounds` is the private form.

    Args:
        model: A torch module.
        data: Each client's (x, y), by name.
        rounds: How many rounds to train.
        epochs: A client's passes over its rows in each round.
        batch_size: The most rows in a step.
        learning_rate: The size of a client's steps.
        loss: "cross-entropy" or "squared-error".
        select: How many clients to draw for a round, or a function from the round to their names.
            By default, all.
        scheme: A server to use in place of the average, such as `GradedRewards(validation)`.
        epsilon: The total at delta 1e-5, for every client or by name. Those with one train by
            DP-SGD, with Opacus.
        clip: The bound on the norm of a row's gradient under DP-SGD.
        run: An empty `Run` to record the rounds in. They follow its aggregation rule.
        device: A torch device, such as "cuda".
        rng: A seed or a generator.
        progress: Whether to show a progress bar.

    >>> x = torch.linspace(-1, 1, 20)[:, None]
    >>> data = {"a": (x[::2], 3 * x[::2]), "b": (x[1::2], 3 * x[1::2])}
    >>> found = fedavg(torch.nn.Linear(1, 1), data, rounds=80, loss="squared-error", rng=0)
    >>> round(found.model.weight.item(), 1), found.run
    (3.0, Run of 80 rounds among 2 clients, in memory)
    """
    module, generator = working_copy(model, device), np.random.default_rng(rng)
    check_choice(loss, "loss", ("cross-entropy", "squared-error"))
    if not (
        isinstance(data, Mapping)
        and data
        and all(isinstance(p, tuple | list) and len(p) == 2 for p in data.values())
    ):
        raise InputError("Give the data as a dict from each client's name to its (x, y).")
    if not isinstance(scheme, Scheme | None):
        raise InputError(f"The scheme is {scheme!r:.60}. Give one such as GradedRewards(...).")
    rows = {n: as_rows(module, *data[n], loss, f"The client {n!r}") for n in checked_names(data)}
    local = _LocalTraining(
        whole(epochs, "epochs"), whole(batch_size, "batch_size", 10**9),
        positive(learning_rate, "learning_rate"), loss, int(generator.integers(2**63)),
    )  # fmt: skip
    rounds, state = whole(rounds, "rounds"), module.state_dict()
    layout = Layout.of(state)
    train = _sgd_client(module, layout, rows, local)
    if epsilon is not None:
        clip, noised = positive(clip, "clip"), rounds * (scheme._trainings if scheme else 1)
        train = _dp_sgd_client(module, layout, rows, local, train, epsilon, clip, noised)
    counts = {
        name: y.flatten().bincount().tolist()
        for name, (_, y) in rows.items()
        if loss == "cross-entropy"
    }
    selections = _selections(
        list(rows), select, tracked(range(rounds), "Training", progress=progress), generator
    )
    run, start = Run() if run is None else run, layout.flattened(state, "The model")
    if scheme:
        scheme._begin(layout, model)
        # A client's rounds alone are those that it would have without the others, but noise must
        # never be drawn twice.
        own = range(rounds) if epsilon is None else range(rounds, 2 * rounds)
        scheme._take_alone(rows, lambda n: layout.restored(_alone(train, n, own, start), model))
    for weights in averaged(layout, start, selections, train, run, scheme, counts):
        start = weights
    module.load_state_dict(layout.restored(start, state))
    return Training(module.train(model.training), run)


def _alone(train: Client, name: str, rounds: range, weights: Vector) -> Vector:
    for index in rounds:
        weights = weights + train(name, index, weights)[0]
    return weights


def _selections(
    names: list[str], select: Any, rounds: Iterable[int], rng: np.random.Generator
) -> Iterator[list[str]]:
    for index in rounds:
        if callable(select):
            chosen = list(select(index))
            if unknown := [name for name in chosen if name not in names]:
                raise InputError(
                    f"select gave {unknown[0]!r} in round {index}. Give clients' names."
                )
            yield chosen
        else:
            count = len(names) if select is None else whole(select, "select", len(names))
            yield [names[place] for place in sorted(rng.permutation(len(names))[:count])]


@dataclass(frozen=True)
class _LocalTraining:
    """What a client does in one round."""

    epochs: int
    batch_size: int
    learning_rate: float
    loss: str
    entropy: int

    def stream(self, name: str, index: int) -> np.random.Generator:
        """By name, so that a client trains alike whoever else is there."""
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return np.random.default_rng([self.entropy, key, index])


def _sgd_client(module: Any, layout: Layout, rows: _Rows, local: _LocalTraining) -> Client:
    weights, score = [p for p in module.parameters() if p.requires_grad], SCORES[local.loss]

    def train(name: str, index: int, start: Vector) -> tuple[Vector, float]:
        (x, y), rng = rows[name], local.stream(name, index)
        module.train().load_state_dict(layout.restored(start, module))
        batches = math.ceil(len(x) / local.batch_size)
        # Dropout draws from torch's global generator, which is the user's.
        with torch.random.fork_rng([x.device] if x.is_cuda else []), torch.enable_grad():
            torch.manual_seed(int(rng.integers(2**63)))
            for _ in range(local.epochs):
                # Even batches, since normalization cannot train on a last one of a single row.
                for some in torch.as_tensor(rng.permutation(len(x))).tensor_split(batches):
                    gain = score(logits_in(module(x[some])).movedim(0, 1)[None], y[some])
                    gradients = torch.autograd.grad(gain.sum(), weights, materialize_grads=True)
                    for weight, gradient in zip(weights, gradients, strict=True):
                        weight.data.add_(gradient, alpha=local.learning_rate)
        return layout.flattened(module, "The model") - start, float(len(x))

    return train


def _dp_sgd_client(
    module: Any,
    layout: Layout,
    rows: _Rows,
    local: _LocalTraining,
    plain: Client,
    epsilon: float | Mapping[str, float],
    clip: float,
    rounds: int,
) -> Client:
    """Clients that have no epsilon train as `plain` does. Noise is set as if for every round."""
    # These load Opacus, which plain training does not need.
    from eranos.inference.network import Network
    from eranos.party.dp_sgd import Examples, events_for, trained

    epsilons = epsilon if isinstance(epsilon, Mapping) else dict.fromkeys(rows, epsilon)
    if unknown := [name for name in epsilons if name not in rows]:
        raise InputError(
            f"An epsilon is given for {quoted(unknown)}, which is no client. Correct it."
        )
    sample, _ = next(iter(rows.values()))
    network = Network(module, sample[np.arange(10) % len(sample)])
    names = [name for name, weight in module.named_parameters() if weight.requires_grad]
    places = np.concatenate([np.arange(layout.size)[layout.spans[key]] for key in canonical(names)])
    sizes = {name: len(x) for name, (x, _) in rows.items()}
    studies = {name: _study(sizes[name], local, clip, rounds) for name in epsilons}
    events = {n: events_for(studies[n], checked_epsilon(e), rounds) for n, e in epsilons.items()}
    firsts: dict[str, Update] = {}

    def train(name: str, index: int, start: Vector) -> tuple[Vector, float]:
        if name not in events:
            return plain(name, index, start)
        x, y = rows[name]
        examples = Examples(x, y.reshape(len(y)).to(next(module.parameters())), np.arange(len(x)))
        event = events[name][1 if name in firsts else 0]  # the first also pays for a count
        update = trained(
            studies[name], network, examples, event,
            local.stream(name, index).bytes, start=start[places].astype(np.float64),
            earlier=firsts.get(name), device=str(x.device),
        )  # fmt: skip
        firsts.setdefault(name, update)
        change = np.zeros_like(start)
        change[places] = update.change
        return change, float(len(x))

    return train


def _study(count: int, local: _LocalTraining, clip: float, rounds: int) -> Study:
    """Training reads only its terms, and whether the target is a number."""
    batches = math.ceil(count / local.batch_size)
    training = {
        "steps": rounds * local.epochs * batches,
        "rounds": rounds,
        "rate": 1 / batches,
        "clip": clip,
        "learning_rate": local.learning_rate,
    }
    target = (
        {"range": [-1, 1]} if local.loss == "squared-error" else {"type": "class", "levels": [0, 1]}
    )
    model = {"module": True, "public": "0" * 64, "training": training}
    return Study.from_dict(
        {"name": "simulation", "target": {"column": "y", **target}, "model": model}
    )

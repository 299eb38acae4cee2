"""Private federated averaging: FedAvg (McMahan et al. 2017) in which each round is a release.

Parties train by DP-SGD. The server's loop sees only their released updates.
"""

import dataclasses
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from eranos.arrays import Floats, frozen
from eranos.devices import checked_device
from eranos.display.text import quoted
from eranos.errors import EranosWarning, InputError, warn
from eranos.horizontal.rounds import checked_names
from eranos.horizontal.rules import FedAvg
from eranos.horizontal.run import Run as Record, averaged, checked_run
from eranos.horizontal.states import Layout, Vector
from eranos.inference.network import Network, network_for
from eranos.mediator.averaging import averaging_weights, next_start
from eranos.messages.release import Release, Update
from eranos.party.dp_sgd import read_examples
from eranos.party.training import PartyRounds
from eranos.privacy.accounting import DP_SGD, checked_epsilon
from eranos.privacy.budget import DEFAULT_COHORT, Request
from eranos.privacy.gate import Consent
from eranos.privacy.ledger import Ledger
from eranos.records import checked_name
from eranos.study.encoding import Encoding
from eranos.study.terms import Study, checked_study

# Takes a party, the round from 0, the shared weights and the party's first update.
Trainer = Callable[[str, int, Floats, Update | None], Release]


@dataclass(frozen=True, eq=False)
class Averaging:
    """Every round's releases, for `settle`, and the shared weights before and after each round."""

    releases: tuple[Release, ...]
    weights: Floats


def release_rounds(
    study: Study,
    data: Mapping[str, Any],
    *,
    epsilon: float | Mapping[str, float],
    ledgers: Mapping[str, Ledger],
    cohort: str = DEFAULT_COHORT,
    model: object = None,
    run: Record | None = None,
    device: str | None = None,
    progress: bool = False,
    replace: Collection[str] = (),
    yes: bool = False,
) -> Averaging:
    """Train for the study's `training.rounds`, averaging the parties' updates after each.

    Every round is a release, charged to its ledger before the others see it, so calling again
    resumes at no further cost. This process reads every party's rows, which `network.train` avoids.
    The releases and the shared weights are private for each party, at its epsilon.

    Args:
        study: The agreed terms.
        data: Each party's table, by name.
        epsilon: A party's total over all rounds: one for everyone, or by name.
        ledgers: Each party's own `Ledger`, by name.
        cohort: The ledger's name for these people. A new name declares new people.
        model: As in `eranos.release`.
        run: An empty `Run` to record the rounds in.
        device: A torch device, such as "cuda".
        progress: Whether to show a progress bar.
        replace: The parties whose tables are corrected.
        yes: As in `eranos.release`.

    >>> import tempfile
    >>> import pandas as pd
    >>> study = Study.from_dict({
    ...     "name": "rents",
    ...     "target": {"column": "y", "range": [0, 1]},
    ...     "features": {"x": {"range": [0, 1]}},
    ...     "model": {"training": {"rounds": 2, "steps": 4}},
    ... })
    >>> rows = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["x", "y"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ledgers = {"a": Ledger(f"{folder}/a.ledger", budget=1)}
    ...     made = release_rounds(study, {"a": rows}, epsilon=1, ledgers=ledgers)
    >>> [release.round for release in made.releases]
    [1, 2]
    """
    encoding = Encoding.of(checked_study(study))
    network, cohort = network_for(encoding, model), checked_name(cohort, "cohort")
    if not (isinstance(data, Mapping) and isinstance(ledgers, Mapping)):
        raise InputError("Give data and ledgers as dicts, keyed by each party's name.")
    epsilons = epsilon if isinstance(epsilon, Mapping) else dict.fromkeys(data, epsilon)
    lacking = [n for n in data if n not in epsilons or not isinstance(ledgers.get(n), Ledger)]
    if lacking or not data:
        raise InputError(
            f"Give some parties, each with an epsilon and a Ledger. Check [{quoted(lacking)}]."
        )
    if len({ledgers[name].path.resolve() for name in data}) < len(data):
        raise InputError("Two parties share a ledger. Give each the ledger of its own people.")
    checked_device(device)
    replace = [replace] if isinstance(replace, str) else replace
    if unknown := [name for name in replace if name not in data]:
        raise InputError(f"Cannot replace the table of {quoted(unknown)}. Name parties in data.")
    parties = {}
    for name in data:
        total = checked_epsilon(epsilons[checked_name(name, "party")])
        request = Request(study.encoding_hash, name, cohort, 1, DP_SGD, total)
        # Every party is checked, for all its rounds, before any is charged.
        with _about(name):
            parties[name] = PartyRounds(
                encoding, network, *read_examples(encoding, data[name], network), ledgers[name],
                request, Consent(name in replace, yes), device, progress,
            )  # fmt: skip
            parties[name].check(1)

    def train(name: str, index: int, start: Floats, _: Update | None) -> Release:
        return parties[name].release(index + 1, start)

    return released(list(data), study.model.training.rounds, network, train, run)


def released(
    names: list[str], rounds: int, network: Network, train: Trainer, run: Record | None = None
) -> Averaging:
    """Average what `train` releases in each round, as a mediator does, or by the `run`'s rule."""
    releases, firsts = list[Release](), dict[str, Update]()

    def trained(name: str, index: int, start: Floats) -> Update:
        releases.append(train(name, index, start, firsts.get(name)))
        update = releases[-1].update
        assert update is not None
        firsts.setdefault(name, update)
        return update

    def client(name: str, index: int, start: Vector) -> tuple[Vector, float]:
        update = trained(name, index, start.astype(np.float64))
        return update.change, float(averaging_weights([update])[0])

    trainable = {k: p for k, p in network._module.named_parameters() if p.requires_grad}
    layout, weights = dataclasses.replace(Layout.of(trainable), dtype="float64"), [network._start]
    if run is not None and (checked_run(run)._rule != FedAvg() or len(run)):
        stepped = [*weights, *averaged(layout, weights[0], [names] * rounds, client, run)]
        return Averaging(tuple(releases), frozen(stepped))
    for index in range(rounds):
        updates = [trained(name, index, weights[-1]) for name in checked_names(names)]
        if run is not None:
            changes = {name: one.change for name, one in zip(names, updates, strict=True)}
            counts = dict(zip(names, averaging_weights(updates).tolist(), strict=True))
            run._append(run._made(layout, weights[-1], changes, counts, None, index + 1))
        weights.append(next_start(weights[-1], updates))
    return Averaging(tuple(releases), frozen(weights))


@contextmanager
def _about(party: str) -> Iterator[None]:
    """Say whose table or ledger a warning or an error is about."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
    except InputError as error:
        raise type(error)(f"{party}: {error}") from None
    warn(f"{party}: {one.message}" for one in caught if one.category is EranosWarning)

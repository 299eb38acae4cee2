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
from eranos.horizontal.run import Run as Record, averaged
from eranos.horizontal.states import Layout, Vector
from eranos.inference.network import Network, network_for
from eranos.messages.release import Release, Update, start_hash
from eranos.party.charging import charged
from eranos.party.dp_sgd import Run, events_for, read_examples, round_epsilon
from eranos.privacy.accounting import DP_SGD, checked_epsilon
from eranos.privacy.budget import DEFAULT_COHORT, Request
from eranos.privacy.gate import Consent, check_rounds
from eranos.privacy.ledger import Ledger
from eranos.study.encoding import Encoding
from eranos.study.hashes import as_formerly
from eranos.study.records import checked_name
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
    resumes at no further cost. This process reads every party's rows. The releases and the shared
    weights are private for each party, at its epsilon.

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
    runs, tables = {}, {}
    for name in data:
        total = checked_epsilon(epsilons[checked_name(name, "party")])
        runs[name] = _runs(encoding, network, name, cohort, total)
        # Every party is checked, for all its rounds, before any is charged.
        with _about(name):
            tables[name] = read_examples(encoding, data[name], network)
            rounds = [(one.request, one.cost) for one in runs[name]]
            rows = runs[name][0].prepared(*tables[name])
            former = as_formerly(study).encoding_hash
            check_rounds(ledgers[name], rounds, rows, Consent(name in replace, yes), former)

    def train(name: str, index: int, start: Floats, first: Update | None) -> Release:
        one, consent = runs[name][index], Consent(name in replace and not index, yes)
        rows = one.prepared(*tables[name], start, first, device=device, progress=progress)
        with warnings.catch_warnings(action="ignore", category=EranosWarning):  # given above
            made = charged(study, ledgers[name], one.request, one.cost, lambda: rows, consent)
        if made.update and made.update.start != start_hash(start):
            raise InputError(
                f"The ledger of {name!r} holds round {index + 1} of a run with other parties or "
                "epsilons. Resume with those, or train anew at another epsilon for this party."
            )
        return made

    return released(list(data), study.model.training.rounds, network, train, run)


def released(
    names: list[str], rounds: int, network: Network, train: Trainer, run: Record | None = None
) -> Averaging:
    """Average what `train` releases in each round, weighted by the updates' noisy counts."""
    releases, firsts = list[Release](), dict[str, Update]()

    def client(name: str, index: int, start: Vector) -> tuple[Vector, float]:
        releases.append(train(name, index, start.astype(np.float64), firsts.get(name)))
        update = releases[-1].update
        assert update is not None
        firsts.setdefault(name, update)
        return update.change, max(update.noisy_count, 1)

    trainable = {k: p for k, p in network._module.named_parameters() if p.requires_grad}
    layout = dataclasses.replace(Layout.of(trainable), dtype="float64")
    weights = [network._start, *averaged(layout, network._start, [names] * rounds, client, run)]
    return Averaging(tuple(releases), frozen(weights))


def _runs(encoding: Encoding, network: Network, party: str, cohort: str, total: float) -> list[Run]:
    study, runs = encoding.study, []
    events = events_for(study, total, study.model.training.rounds)
    for index, event in enumerate(events):
        epsilon = round_epsilon(study, events, index, total)
        request = Request(study.encoding_hash, party, cohort, index + 1, DP_SGD, epsilon)
        runs.append(Run(encoding, network, request, event, total))
    return runs


@contextmanager
def _about(party: str) -> Iterator[None]:
    """Say whose table or ledger a warning or an error is about."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
    except InputError as error:
        raise type(error)(f"{party}: {error}") from None
    warn(f"{party}: {one.message}" for one in caught if one.category is EranosWarning)

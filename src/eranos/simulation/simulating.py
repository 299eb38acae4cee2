"""Run a collaboration on held-out splits, and set each party's error against going alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from eranos.arrays import Floats, Rng
from eranos.display.progress import tracked
from eranos.errors import InputError
from eranos.mediator.appraisal import appraise
from eranos.mediator.settling import paid
from eranos.party.personalize import OwnRows, going_alone, personalized
from eranos.party.statistics import Selection, check_method, noised_release, summed
from eranos.privacy.noise import seeded_sampler
from eranos.simulation.outcome import Repeat, Simulation
from eranos.simulation.parties import Epsilons, epsilon_by_party, read_parties, split
from eranos.study.encoding import Encoding
from eranos.study.findings import warn
from eranos.study.records import checked_count
from eranos.study.rows import Rows, gathered
from eranos.study.terms import Study, checked_study


def simulate(
    study: Study,
    data: Any,
    *,
    epsilon: Epsilons,
    by: str | None = None,
    method: str = "statistics",
    repeats: int = 20,
    rng: Rng = None,
    progress: bool = False,
) -> Simulation:
    """Release, settle and predict on repeated 70/30 splits within each party. This is not private.

    `data` maps each party's name to its table or to (X, y). Or it is one table, whose column `by`
    names each row's party. `epsilon` is one number, or a mapping by name in which the key None
    covers the parties that are not named; infinity means no noise. No ledger is charged.
    """
    encoding = Encoding.of(checked_study(study))
    check_method(method)
    repeats = checked_count(repeats, "number of repeats")
    if isinstance(rng, int) and rng < 0:
        raise InputError(f"The seed is {rng}. Give a whole number from 0 up.")
    parties, findings = read_parties(encoding, data, by)
    epsilons = epsilon_by_party(epsilon, list(parties))
    warn(findings)
    # Reseeded, since a generator made from a RandomState cannot spawn.
    generator = np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=4))
    runs = [
        _repeat(encoding, parties, epsilons, generator.spawn(1)[0])
        for _ in tracked(range(repeats), "Simulating", progress=progress)
    ]
    return Simulation(study, tuple(runs))


def _repeat(
    encoding: Encoding,
    parties: Mapping[str, Rows],
    epsilons: Mapping[str, float | None],
    rng: np.random.Generator,
) -> Repeat:
    # Apart, so that one seed gives the same splits and the same standard noise at every epsilon.
    splitting, drawing, *noising = rng.spawn(2 + len(parties))
    privacy = encoding.study.privacy
    splits = {name: split(rows, bool(privacy.unit), splitting) for name, rows in parties.items()}
    releases = [
        noised_release(
            summed(Selection(privacy)([training]), encoding),
            encoding,
            seeded_sampler(stream),
            privacy="simulated",
            party=name,
            epsilon=epsilons[name],
        )
        for (name, (training, _)), stream in zip(splits.items(), noising, strict=True)
    ]
    appraisal = appraise(encoding, releases)
    settlement = paid(appraisal, releases, None, drawing.bytes(32).hex())
    accounts = []
    for name, (training, test) in splits.items():
        own, statement = OwnRows.of([training], encoding.size), settlement.statements[name]
        alone = going_alone(own, encoding)
        rewarded = personalized(settlement.rewards[name].draws, own, encoding)
        accounts.append(
            {
                **statement.model_dump(include={"name", "epsilon", "alone", "value", "share"}),
                "reward_value": statement.reward_value,
                "rows": len(parties[name]),
                "train_rows": len(training),
                "error_alone": _error(alone.mean, test, encoding),
                "error_with_reward": _error(rewarded.mean, test, encoding),
            }
        )
    training, test = (gathered(side, encoding.size) for side in zip(*splits.values(), strict=True))
    pooled = np.asarray(np.linalg.lstsq(training.x.T, training.y)[0], dtype=np.float64)
    shared = appraisal.grand_posterior.mean
    return Repeat(appraisal.total, _r2(shared, test), _r2(pooled, test), tuple(accounts))


def _error(theta: Floats, test: Rows, encoding: Encoding) -> float:
    """Mean squared error of the clipped, transformed target."""
    if not len(test):
        return math.nan
    return float(np.mean((test.y - theta @ test.x) ** 2)) * encoding.target.scale**2


def _r2(theta: Floats, test: Rows) -> float:
    if len(np.unique(test.y)) < 2:
        return math.nan
    return float(1 - np.mean((test.y - theta @ test.x) ** 2) / test.y.var())

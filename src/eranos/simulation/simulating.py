"""Run a collaboration on held-out splits, and set each party's error against going alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eranos.arrays import Rng
from eranos.display.progress import tracked
from eranos.errors import InputError
from eranos.inference.sampling.diagnostics import troubles
from eranos.mediator.appraisal import appraise
from eranos.mediator.paying import paid
from eranos.party.personalize import going_alone, own_rows, personalized
from eranos.party.statistics import check_method
from eranos.privacy.renyi import Renyi
from eranos.simulation.outcome import Repeat, Simulation
from eranos.simulation.parties import Epsilons, epsilon_by_party, read_parties, split
from eranos.simulation.releases import simulated_releases, simulated_updates
from eranos.simulation.scores import error, pooled_fit, scores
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
    model: object = None,
    repeats: int = 20,
    rng: Rng = None,
    progress: bool = False,
) -> Simulation:
    """Release, settle and predict on repeated 70/30 splits within each party. This is not private.

    `data` maps each party's name to its table or to (X, y). Or it is one table, whose column `by`
    names each row's party. `epsilon` is one number, or a mapping by name in which the key None
    covers the parties that are not named; infinity means no noise, and a `Renyi` is converted. In
    a study with two rounds it is the total over both. No ledger is charged. `model` is a Pyro prior
    of your own or the public network, as in `settle`.
    """
    encoding = Encoding.of(checked_study(study))
    check_method(method)
    if study.model.module:
        raise InputError("A simulation needs a study with features. Use release and settle.")
    stated = epsilon.values() if isinstance(epsilon, Mapping) else [epsilon]
    if method == "dp-sgd" and any(isinstance(cost, Renyi) for cost in stated):
        raise InputError("DP-SGD takes a plain epsilon. Give --epsilon in place of --renyi.")
    repeats = checked_count(repeats, "number of repeats")
    if isinstance(rng, int) and rng < 0:
        raise InputError(f"The seed is {rng}. Give a whole number from 0 up.")
    parties, findings = read_parties(encoding, data, by)
    epsilons = epsilon_by_party(epsilon, list(parties), study.privacy.delta)
    warn(findings)
    # Reseeded, since a generator made from a RandomState cannot spawn.
    generator = np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=4))
    runs = [
        _repeat(encoding, parties, epsilons, method, model, generator.spawn(1)[0])
        for _ in tracked(range(repeats), "Simulating", progress=progress)
    ]
    if doubtful := sum(run.unconverged for run in runs):
        warn(
            [f"The sampler did not converge in {doubtful} of {repeats} repeats. Try another tier."]
        )
    return Simulation(study, tuple(runs))


def _repeat(
    encoding: Encoding,
    parties: Mapping[str, Rows],
    epsilons: Mapping[str, float | None],
    method: str,
    model: object,
    rng: np.random.Generator,
) -> Repeat:
    # Apart, so that one seed gives the same splits and the same standard noise at every epsilon.
    splitting, drawing, *noising = rng.spawn(2 + len(parties))
    by_person = bool(encoding.study.privacy.unit)
    splits = {name: split(rows, by_person, splitting) for name, rows in parties.items()}
    trainings = {name: training for name, (training, _) in splits.items()}
    if method == "dp-sgd":
        averaging = simulated_updates(encoding, trainings, epsilons, noising, model)
        releases, start = list(averaging.releases), averaging.weights[0]
    else:
        releases, start = simulated_releases(encoding, trainings, epsilons, noising), None
    appraisal = appraise(encoding, releases, model)
    settlement = paid(appraisal, releases, None, drawing.bytes(32).hex())
    accounts = []
    for name, (training, test) in splits.items():
        own, statement = own_rows([training], encoding), settlement.statements[name]
        rewarded = personalized(settlement.rewards[name], own, encoding)
        accounts.append(
            {
                "name": name,
                "epsilon": epsilons[name],
                **statement.model_dump(include={"alone", "value", "share", "reward_value"}),
                "rows": len(parties[name]),
                "train_rows": len(training),
                "error_alone": error(going_alone(own, encoding, start), test, encoding),
                "error_with_reward": error(rewarded, test, encoding),
            }
        )
    training, test = (gathered(side, encoding.size) for side in zip(*splits.values(), strict=True))
    mean = appraisal.grand_posterior.mean
    shared = scores(appraisal.reader.weights(mean) if appraisal.reader else mean, test, encoding)
    pooled = scores(pooled_fit(training, encoding, start), test, encoding)
    unconverged = bool(appraisal.fits and troubles(appraisal.fits.diagnostics()))
    return Repeat(appraisal.total, shared, pooled, tuple(accounts), unconverged)

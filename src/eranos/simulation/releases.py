"""Every party's releases in one simulated collaboration, with seeded noise."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from eranos.arrays import Floats
from eranos.mediator.rounds import interim
from eranos.messages.release import Anchor, Release, Update
from eranos.party.statistics import Selection, labeled, noised_release, summed
from eranos.privacy.accounting import Event, composed_epsilon, noise_multiplier
from eranos.privacy.noise import seeded_sampler
from eranos.study.encoding import Encoding
from eranos.study.rows import Rows, gathered

if TYPE_CHECKING:
    from eranos.horizontal.averaging import Averaging


def simulated_releases(
    encoding: Encoding,
    parties: Mapping[str, Rows],
    epsilons: Mapping[str, float | None],
    streams: Sequence[np.random.Generator],
) -> list[Release]:
    """Two rounds share each party's epsilon equally."""
    study = encoding.study

    def one_round(number: int, anchor: Anchor | None) -> list[Release]:
        return [
            noised_release(
                summed(Selection(study.privacy)([rows]), encoding, anchor),
                encoding,
                seeded_sampler(stream),
                privacy="simulated",
                party=name,
                epsilon=_per_round(epsilons[name], study.model.rounds, study.privacy.delta),
                round=number,
                anchor=anchor,
            )
            for (name, rows), stream in zip(parties.items(), streams, strict=True)
        ]

    releases = one_round(1, None)
    between = interim(encoding, releases)
    return releases + one_round(2, between.anchor) if between else releases


def simulated_updates(
    encoding: Encoding,
    parties: Mapping[str, Rows],
    epsilons: Mapping[str, float | None],
    streams: Sequence[np.random.Generator],
    model: object = None,
) -> "Averaging":
    """By DP-SGD, in the study's rounds of federated averaging."""
    from eranos.horizontal.averaging import averaged
    from eranos.inference.networks.public import network_for
    from eranos.party.examples import Examples
    from eranos.party.training import trained
    from eranos.party.updates import events_for, round_epsilon

    study, network = encoding.study, network_for(encoding, model)
    rounds, entropy = study.model.training.rounds, dict(zip(parties, streams, strict=True))
    examples = {
        name: Examples.of(gathered(Selection(study.privacy)([rows]), encoding.size), encoding)
        for name, rows in parties.items()
    }

    def train(name: str, index: int, start: Floats, first: Update | None) -> Release:
        events, total = events_for(study, epsilons[name], rounds), epsilons[name]
        update = trained(
            study, network, examples[name], events[index], entropy[name].bytes,
            start=start, earlier=first,
        )  # fmt: skip
        epsilon = total and round_epsilon(study, events, index, total)
        return labeled(
            study, update, privacy="simulated", party=name, epsilon=epsilon, round=index + 1
        )

    return averaged(list(parties), rounds, network._start, train)


def _per_round(epsilon: float | None, rounds: int, delta: float) -> float | None:
    if epsilon is None or rounds == 1:
        return epsilon
    multiplier = math.sqrt(rounds) * noise_multiplier(epsilon, delta)
    # So much noise can be private at epsilon 0, which a release cannot state.
    return composed_epsilon([Event(multiplier)], delta) or epsilon / rounds

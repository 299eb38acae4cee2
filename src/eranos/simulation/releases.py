"""Every party's releases in one simulated collaboration, with seeded noise."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from eranos.mediator.rounds import interim
from eranos.messages.release import Anchor, Release
from eranos.party.statistics import Selection, noised_release, summed
from eranos.privacy.accounting import Event, composed_epsilon, noise_multiplier
from eranos.privacy.noise import seeded_sampler
from eranos.study.encoding import Encoding
from eranos.study.rows import Rows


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


def _per_round(epsilon: float | None, rounds: int, delta: float) -> float | None:
    if epsilon is None or rounds == 1:
        return epsilon
    multiplier = math.sqrt(rounds) * noise_multiplier(epsilon, delta)
    # So much noise can be private at epsilon 0, which a release cannot state.
    return composed_epsilon([Event(multiplier)], delta) or epsilon / rounds

"""Many releases of statistics from neighboring tables, each reduced to an attacker's score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from eranos.arrays import Floats
from eranos.party.statistics import checked_scale
from eranos.privacy import noise
from eranos.privacy.sums import ExactSum
from eranos.simulation.mechanisms import Mechanism, exact_vector, noised_by
from eranos.study.encoding import Encoding
from eranos.study.terms import Study

_NUMBERS = 200_000


@dataclass(frozen=True, eq=False)
class Releases:
    """`totals` has the ordinary table's sum first. Without `entropy` the noise is the real one."""

    study: Study
    epsilon: float
    totals: Sequence[ExactSum]
    mechanism: Mechanism | None
    entropy: Sequence[int] | None

    @property
    def batch(self) -> int:
        return max(min(_NUMBERS // len(self.totals[0].gram) ** 2, 2000), 50)

    def drawn(self, number: int) -> Floats:
        """One batch of released vectors for each table.

        The tables share their noise. Each confidence bound rests on one table's runs alone, so that
        is sound, and the real sampler is slow.
        """
        encoding = Encoding.of(self.study)
        seed = np.random.SeedSequence(self.entropy, spawn_key=(number,))
        if mechanism := self.mechanism:
            rng = np.random.default_rng(seed)
            runs = [
                [
                    np.append(*noised_by(mechanism, vector, encoding, self.epsilon, rng))
                    for _ in range(self.batch)
                ]
                for vector in (exact_vector(total, encoding) for total in self.totals)
            ]
            return np.array(runs)
        seeded = noise.seeded_sampler(np.random.default_rng(seed))
        sampler = cache(seeded if self.entropy else noise.secure_sampler)
        scale, radius = checked_scale(encoding, self.epsilon), encoding.squared_radius
        copies = (
            noise.noised_copies(one, scale, radius, sampler, self.batch) for one in self.totals
        )
        return np.array([noise.as_vector(*some, radius) for some in copies])

    def directions(self, pilot: Floats) -> Floats:
        """For each neighbor, the best linear test for noise with the pilot's variances."""
        encoding = Encoding.of(self.study)
        ordinary, *others = (exact_vector(total, encoding) for total in self.totals)
        moves = np.array(others) - ordinary
        if self.mechanism:  # the noise's stated size is an output too
            moves = np.column_stack([moves, pilot[1:, :, -1].mean(axis=1) - pilot[0, :, -1].mean()])
        variances = pilot.var(axis=1).mean(axis=0)
        return np.asarray(moves / (variances + 1e-12 * max(variances.max(), 1e-12)))

    def scores(self, numbers: Sequence[int], directions: Floats) -> list[Floats]:
        """For each batch after the pilot, by neighbor, the scores without the unit and with it."""
        return [scored(self.drawn(1 + number), directions) for number in numbers]


def scored(vectors: Floats, directions: Floats) -> Floats:
    return np.array(
        [
            [vectors[0] @ one, added @ one]
            for added, one in zip(vectors[1:], directions, strict=True)
        ]
    )

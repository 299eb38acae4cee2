"""Each party's best epsilon at its own price for privacy, and a point where all have theirs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from eranos.arrays import Floats
from eranos.simulation.forecast.scenario import Scenario
from eranos.simulation.forecast.world import OUT, Profile, World
from eranos.study.encoding import Encoding

_MOST_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class Market:
    """A party's payoff is its gain, or with a `pot` its payment, less its price times epsilon."""

    scenario: Scenario
    worlds: Sequence[World]
    encoding: Encoding
    prices: Sequence[float]
    pot: float | None

    def epsilons(self, party: int) -> Floats:
        """By slot, where 0 is staying out."""
        stated = self.scenario.epsilons[party]
        return np.array([0, np.inf if stated is None else stated, *self.scenario.grid, np.inf])

    def payoffs(self, profile: Profile, party: int) -> Floats:
        slots, encoding = self.scenario.slots, self.encoding
        outlooks = [world.outlook(profile, party, slots, encoding) for world in self.worlds]
        if self.pot is None:
            errors = np.array([one.error_with_reward for one in outlooks])
            drawn = (errors[:, [OUT]] - errors) / errors[:, OUT].mean()
        else:
            drawn = self.pot * np.array([one.share for one in outlooks])
        # Noise alone is paid now and then, which is no reason to join.
        benefits = drawn.mean(axis=0)
        benefits[benefits < 2 * drawn.std(axis=0) / np.sqrt(len(drawn))] = 0
        epsilons = self.epsilons(party)
        costs = self.prices[party] * np.nan_to_num(epsilons, posinf=0)
        payoffs = np.where(np.isfinite(epsilons), benefits - costs, -np.inf)
        if self.scenario.study.rewards.given == list(self.scenario.rows)[party]:
            return np.where(np.arange(slots) == profile[party], 0.0, -np.inf)
        return payoffs


def settled(payoffs: Callable[[Profile, int], Floats], start: Profile) -> Profile | None:
    """Let each party in turn take its best slot. None if that goes in a circle, or on too long.

    >>> settled(lambda profile, i: np.array([0.0, 1 + profile[1 - i]]), (0, 0))
    (1, 1)
    """
    profile, seen = start, set[Profile]()
    while profile not in seen and len(seen) < _MOST_ROUNDS:
        seen.add(before := profile)
        for party in range(len(profile)):
            profile = (
                *profile[:party],
                best(payoffs(profile, party), profile[party]),
                *profile[party + 1 :],
            )
        if profile == before:
            return profile
    return None


def best(payoffs: Floats, current: int) -> int:
    """A party moves only for a real improvement."""
    return int(payoffs.argmax()) if payoffs.max() > payoffs[current] + 1e-12 else current

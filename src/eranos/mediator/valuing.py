"""The study's valuation, applied to the parties' game."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from eranos import games
from eranos.arrays import Floats
from eranos.errors import InputError
from eranos.games import Game, Values
from eranos.games.summed import Summed
from eranos.study.terms import Rewards, Valuation

# These share out exactly what all the releases are worth together.
EFFICIENT = ("shapley", "least-core", "nucleolus")
# A value below this is rounding error, which the power rho would blow up into a real reward.
_NOTHING = 1e-10
_FUNCTIONS: Mapping[Valuation, Callable[..., Values]] = {
    "shapley": games.shapley,
    "banzhaf": games.banzhaf,
    "beta": games.beta_shapley,
    "leave-one-out": games.leave_one_out,
    "distributional": games.distributional_shapley,
    "semivalue": games.semivalue,
    "least-core": games.least_core,
    "nucleolus": games.nucleolus,
}


def valued(game: Game, terms: Rewards, seed: int, progress: bool) -> Values:
    count = len(game.players)
    keys = terms.model_dump(include={"alpha", "beta", "size", "weights"}, exclude_none=True)
    # A study is agreed before anyone knows how many will join.
    if terms.size:
        keys["size"] = min(terms.size, count)
    if terms.weights:
        keys["weights"] = terms.weights[:count]
        if not any(keys["weights"]):
            raise InputError(
                f"The study's weights are all on joining {count} others or more, and only {count} "
                "parties have a release that counts. Amend the weights, or add releases."
            )
    values = _FUNCTIONS[terms.valuation](game, **keys, rng=seed, progress=progress)
    return replace(values, values=snapped(values.values))


def padded(values: Values, names: tuple[str, ...]) -> Values:
    """Give 0 to the parties that were kept out of the game."""
    figures, known = np.zeros((2, len(names))), set(values.players)
    figures[:, [name in known for name in names]] = values.values, values.stderr
    return replace(values, players=names, values=figures[0], stderr=figures[1])


def singly(game: Game) -> Floats:
    if isinstance(game.value, Summed):
        return snapped(game.value.of(game.value.summaries))
    return snapped(game(np.eye(len(game.players))))


def snapped(nats: Floats) -> Floats:
    return np.where(np.abs(nats) < _NOTHING, 0.0, nats)

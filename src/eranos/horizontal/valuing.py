"""Apply any valuation function to a round's game."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eranos.errors import InputError
from eranos.games import Game, Values
from eranos.games.foreign import valued_by

Valuation = Callable[..., Any]
# A run has many rounds, so each gets fewer evaluations by default than a single game would.
EVALUATIONS = 2**14


def valued(
    game: Game, valuation: Valuation, max_evaluations: int | None, rng: np.random.Generator
) -> Values:
    if not callable(valuation):
        raise InputError(f"The valuation is {valuation!r:.40}. Give a function: games.banzhaf.")
    limit = max(EVALUATIONS, 50 * len(game.players)) if max_evaluations is None else max_evaluations
    return valued_by(valuation, game, max_evaluations=limit, rng=rng)

"""Take what a user's own valuation function returns."""

from typing import Any

import numpy as np

from eranos.errors import InputError
from eranos.games.game import Game
from eranos.games.values import Values


def as_values(game: Game, found: Any) -> Values:
    if isinstance(found, Values) and found.players == game.players:
        return found
    try:
        listed = [found[name] for name in game.players] if hasattr(found, "keys") else found
        figures = np.asarray(listed, dtype=np.float64)
    except (KeyError, TypeError, ValueError):
        figures = np.zeros(0)
    if figures.shape != (len(game.players),) or not np.isfinite(figures).all():
        raise InputError(
            f"The valuation returned a {type(found).__name__} that is not a finite number for each "
            f"of {len(game.players)} players. Return Values, a dict by name, or an array."
        )
    return Values(game.players, figures, 0 * figures, 0, exact=True, method="own")

"""Cooperative games and the values of their players."""

from eranos.games.cache import Cache
from eranos.games.core import least_core, nucleolus
from eranos.games.game import Game
from eranos.games.pairs import interactions
from eranos.games.semivalues import (
    banzhaf,
    beta_shapley,
    distributional_shapley,
    leave_one_out,
    semivalue,
    shapley,
)
from eranos.games.values import Values

__all__ = [
    "Cache",
    "Game",
    "Values",
    "banzhaf",
    "beta_shapley",
    "distributional_shapley",
    "interactions",
    "least_core",
    "leave_one_out",
    "nucleolus",
    "semivalue",
    "shapley",
]

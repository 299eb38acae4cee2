"""Cooperative games and the values of their players."""

from eranos.games.exact import shapley
from eranos.games.game import Game
from eranos.games.values import Values

__all__ = ["Game", "Values", "shapley"]

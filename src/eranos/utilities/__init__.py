"""Games that say what a coalition's evidence is worth."""

from eranos.utilities.evidence import information_gain, surprise
from eranos.utilities.scoring import agreement, predictive_gain

__all__ = ["agreement", "information_gain", "predictive_gain", "surprise"]

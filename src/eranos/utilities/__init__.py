"""Games that say what a coalition's evidence is worth."""

from eranos.utilities.evidence import information_gain, surprise

__all__ = ["information_gain", "surprise"]

"""Private Bayesian collaboration: one noised release from each party, a fair reward for each."""

from eranos.extras import exports
from eranos.version import __version__ as __version__

# The public names are in __init__.pyi. Each loads when it is first used.
__getattr__, __dir__, __all__ = exports(__name__, __file__)

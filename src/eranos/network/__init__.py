"""A collaboration between machines, with a mediator or among peers. It needs the server extra."""

from eranos.extras import exports

# The public names are in __init__.pyi. Each loads when it is first used.
__getattr__, __dir__, __all__ = exports(__name__, __file__)

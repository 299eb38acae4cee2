"""The version, for the layers that record it."""

__version__ = "0.1.0"

"""Federated learning among parties that hold the same columns."""

from eranos.horizontal.averaging import federated_averaging

__all__ = ["federated_averaging"]

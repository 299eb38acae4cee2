"""Use torch and Pyro without leaving a trace in their global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

# Pyro's handler stack and torch's generator are shared by all threads.
_LOCK = threading.RLock()


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Double precision, a seeded generator and no argument checks, all undone afterwards."""
    with _LOCK, torch.random.fork_rng(devices=[]), pyro.validation_enabled(False):
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)

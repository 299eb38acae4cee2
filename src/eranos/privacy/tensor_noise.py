"""The exact noise of `dp_sgd.py` for millions of weights: in torch, on the device that holds them.

The same bytes give the same result here as there, since both round without error.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from eranos.privacy.dp_sgd import DOUBT, STEPS, TAIL, Entropy, exact_cell

# So many numbers stay in a core's cache, and so many keep a GPU busy.
_BLOCK, _DEVICE_BLOCK = 2**15, 2**22
# The bytes that are worth a thread, and the most threads.
_CHUNK, _THREADS = 2**20, 8


def noised(total: Any, sensitivity: float, multiplier: float, entropy: Entropy) -> Any:
    """`total` is a vector of float64."""
    drawn = np.require(np.frombuffer(entropy(8 * len(total)), np.int64), requirements="W")
    if not multiplier:
        return total
    words, step = torch.from_numpy(drawn).to(total.device), sensitivity * multiplier / STEPS
    size, cells = _BLOCK * torch.get_num_threads() if total.is_cpu else _DEVICE_BLOCK, []
    for some, own in zip(total.split(size), words.split(size), strict=True):
        centers = some / step
        whole = centers.round()
        cells.append(_cells(centers.sub_(whole), own, entropy).add_(whole))
    # Adding 0 takes the sign from a zero.
    return torch.cat(cells).mul_(step).add_(0.0)


@contextmanager
def drawn_ahead(entropy: Entropy, size: int) -> Iterator[Entropy]:
    """The system's `size` bytes for the next step are drawn while this one is computed."""
    if entropy is not os.urandom or size < _CHUNK:
        yield entropy
        return
    with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:

        def fill(chunk: Any) -> None:
            chunk[:] = np.frombuffer(os.urandom(len(chunk)), np.uint8)

        def begin() -> tuple[Any, list[Future[None]]]:
            empty = np.empty(size, np.uint8)
            return empty, [pool.submit(fill, one) for one in np.array_split(empty, size // _CHUNK)]

        coming = begin()

        def source(count: int) -> Any:
            nonlocal coming
            if count != size:
                return os.urandom(count)
            filled, fillers = coming
            for filler in fillers:
                filler.result()
            coming = begin()
            return filled.data

        yield source


def _cells(offsets: Any, words: Any, entropy: Entropy) -> Any:
    """The words are signed, as torch needs them, so a shift brings in a bit that is cleared."""
    digits = (words >> 1).bitwise_and_(2**63 - 1)
    draws = torch.special.ndtri(digits.double().add_(0.5).mul_(2.0**-64)).mul_(STEPS)
    draws.view(torch.int64).bitwise_xor_(words << 63)
    places = draws.add_(offsets).add_(0.5)
    cells = places.floor()
    doubtful = (digits < TAIL >> 1) | (places.sub_(cells).sub_(0.5).abs_() > 0.5 - DOUBT)
    for at in doubtful.nonzero()[:, 0].tolist():
        cells[at] = exact_cell(float(offsets[at]), int(words[at]) % 2**64, entropy)
    return cells

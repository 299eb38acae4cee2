"""The randomness of DP-SGD: Poisson batches, exact Gaussian noise, and how much an epsilon needs.

torch's generator keeps 32 bits of its seed, and OpenDP's sampler is too slow for every weight at
every step. So DP-SGD draws from a stream of bytes, which in a real release is the operating
system's. The noise has the Gaussian's law however far out in its tails.
"""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from eranos.arrays import Bools, Floats
from eranos.errors import InputError
from eranos.privacy.accounting import DP_SGD, Event, composed_epsilon, noise_multiplier
from eranos.privacy.gaussian_mechanism import Sampler, secure_sampler

Entropy = Callable[[int], bytes]
# For `noised`: the grid's steps in one standard deviation of the noise.
STEPS = 2**16
# Within 5.3 deviations, where a word is at least TAIL, floats place a draw to 1e-13 deviations.
# They are trusted only if it lies a hundred times as far from the edge of its cell.
TAIL, DOUBT = 2**41, 1e-11 * STEPS
# So many numbers stay in the processor's cache.
_BLOCK = 2**14

# Outside these, the accountant takes minutes or is lost in rounding.
_EPSILONS, _LEAST_DELTA = (0.005, 100), 1e-10
# The count's noise, over that of a count that spent the whole epsilon. It takes about 6% of it.
_COUNT_NOISE = 4
# With less noise than this, one step that samples a unit costs far more than the largest epsilon.
_LEAST_MULTIPLIER = 0.05


def poisson(count: int, rate: float, entropy: Entropy) -> Bools:
    """Each unit on its own, with a probability that is rounded down."""
    return np.frombuffer(entropy(4 * count), np.uint32) < np.float64(int(rate * 2**32))


def noised(total: Floats, sensitivity: float, multiplier: float, entropy: Entropy) -> Floats:
    """A vector plus real Gaussian noise, rounded to a public grid without error.

    Rounding a private result costs no privacy, so the accountant's curve holds with no further
    delta, and the low bits say nothing. A multiplier of 0 is for simulations.
    """
    # Drawn even for no noise, so that a simulation has the same batches at every epsilon.
    words = np.frombuffer(entropy(8 * total.size), np.uint64)
    if not multiplier:
        return total
    step, cells = sensitivity * multiplier / STEPS, np.empty(total.size)
    for start in range(0, total.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        centers = total[block] / step
        whole = np.rint(centers)
        cells[block] = whole + _cells(centers - whole, words[block], entropy)
    return cells * step


def sampler_of(entropy: Entropy) -> Sampler:
    """OpenDP's for a real release. It takes no seed, so a simulation's stream stands in for it."""
    if entropy is os.urandom:
        return secure_sampler
    return lambda scale, size: [round(draw) for draw in noised(np.zeros(size), 1, scale, entropy)]


def divisor_for(rate: float, noisy_count: float, count_multiplier: float) -> float:
    """The expected batch. A count within its own noise would make the steps huge."""
    return rate * max(noisy_count, 2 * count_multiplier, 1)


@lru_cache(maxsize=256)
def training_events(
    epsilon: float, delta: float, rate: float, steps: int, rounds: int = 1
) -> tuple[Event, ...]:
    """One event for each round, which share the steps. The first also pays for a noisy count."""
    if not (_EPSILONS[0] <= epsilon <= _EPSILONS[1] and delta >= _LEAST_DELTA):
        raise InputError(
            f"DP-SGD is accounted for an epsilon from {_EPSILONS[0]} to {_EPSILONS[1]} and a delta "
            f"of at least {_LEAST_DELTA:g}, not {epsilon:g} and {delta:g}. Choose others."
        )
    gaussian = noise_multiplier(epsilon, delta)

    def events(multiplier: float) -> tuple[Event, ...]:
        later = Event(multiplier, DP_SGD, rate=rate, steps=steps // rounds)
        return replace(later, count_multiplier=_COUNT_NOISE * gaussian), *[later] * (rounds - 1)

    # Epsilon is nearly a power of the multiplier, so secants on their logarithms converge at once.
    here, slope = math.log(max(1.08 * gaussian * rate * math.sqrt(steps), 0.6)), -1.2
    last, fitting, least = None, [], math.log(_LEAST_MULTIPLIER)
    for _ in range(40):
        spent = composed_epsilon(events(math.exp(here)), delta)
        if spent <= epsilon:
            fitting.append(here)
        if spent <= epsilon and (spent >= 0.998 * epsilon or here == least):
            break
        gap = math.log(max(spent / epsilon, 1e-3) / 0.999)
        if last and here != last[0]:
            slope = min((gap - last[1]) / (here - last[0]), -0.3)
        last, here = (here, gap), max(here - max(min(gap / slope, 0.5), -1), least)
    # The mediator refuses a release whose noise is not what its epsilon needs.
    if not fitting or composed_epsilon(events(math.exp(min(fitting))), delta) < 0.98 * epsilon:
        raise InputError(
            f"No noise gives DP-SGD an epsilon of {epsilon:g} at delta {delta:g}, with {steps:,} "
            f"steps at rate {rate:g}. Give the study a delta far below steps times rate. Nothing "
            "was charged."
        )
    return events(math.exp(min(fitting)))


def _cells(offsets: Floats, words: np.ndarray, entropy: Entropy) -> Floats:
    """The whole number nearest to each offset plus a Gaussian of `STEPS`.

    A word's last bit is the sign. The rest begin the binary digits of the probability of a draw
    further out on that side, since floats are dense near 0 and not near 1.
    """
    draws = STEPS * ndtri(((words >> 1) + 0.5) / 2.0**64)
    # The sign goes straight into the float's sign bit, which is several times as fast as a branch.
    places = (draws.view(np.uint64) ^ (words << 63)).view(np.float64) + offsets + 0.5
    cells = np.floor(places)
    doubtful = (words < TAIL) | (np.abs(places - cells - 0.5) > 0.5 - DOUBT)
    for at in np.flatnonzero(doubtful):
        cells[at] = exact_cell(float(offsets[at]), int(words[at]), entropy)
    return np.asarray(cells)


def exact_cell(offset: float, word: int, entropy: Entropy) -> int:
    """Draw further digits of the probability, until all that they can begin fall in one cell."""
    import mpmath

    exact = mpmath.MPContext()
    sign, digits, length = -1 if word & 1 else 1, word >> 1, 64
    while True:
        exact.prec = 2 * length
        if digits > 1:
            # One more unit at each end outweighs the error of working at twice the digits.
            tails = (exact.ldexp(end, -length) for end in (digits - 1, digits + 2))
            draws = (sign * exact.sqrt(2) * exact.erfinv(2 * tail - 1) for tail in tails)
            first, last = (int(exact.floor(STEPS * draw + offset + 0.5)) for draw in draws)
            if first == last:
                return first
        digits, length = digits << 64 | int.from_bytes(entropy(8)), length + 64

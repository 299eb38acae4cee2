"""A noise mechanism of a researcher's own, in the Gaussian one's place."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eranos.arrays import Floats
from eranos.errors import InputError
from eranos.messages.release import Anchor, Statistics
from eranos.privacy.noise import as_vector, count_weight, sensitivity
from eranos.privacy.sums import SUM_STEPS, ExactSum
from eranos.study.encoding import Encoding

# From a vector, its L2 sensitivity, epsilon, delta and a generator, to the noised vector and the
# standard deviation of each entry's noise.
Mechanism = Callable[[Floats, float, float, float, np.random.Generator], tuple[ArrayLike, float]]


def check_mechanism(mechanism: object, method: str) -> None:
    if mechanism is not None and method == "dp-sgd":
        raise InputError(
            "A mechanism noises statistics. Use the method 'statistics', or no mechanism."
        )
    check_call(mechanism, "mechanism", "vector", "sensitivity", "epsilon", "delta", "rng")


def check_call(function: Any, role: str, *names: str) -> None:
    """A name that ends in = is passed as a keyword."""
    keywords = {name[:-1]: None for name in names if name.endswith("=")}
    try:
        if function is not None:
            inspect.signature(function).bind(*names[: len(names) - len(keywords)], **keywords)
    except TypeError:
        raise InputError(
            f"The {role} cannot be called as {role}({', '.join(names)}{'...' * bool(keywords)}). "
            "Give a function that takes those."
        ) from None


def exact_vector(total: ExactSum, encoding: Encoding) -> Floats:
    return as_vector(
        (total.gram / SUM_STEPS).astype(np.float64), total.count, encoding.squared_radius
    )


def noised_by(
    mechanism: Mechanism,
    vector: Floats,
    encoding: Encoding,
    epsilon: float,
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    privacy = encoding.study.privacy
    reach = sensitivity(encoding.squared_radius, privacy.max_rows)
    returned = mechanism(vector.copy(), reach, epsilon, privacy.delta, rng)
    try:
        noisy, scale = np.asarray(returned[0], dtype=np.float64), float(returned[1])
    except (LookupError, TypeError, ValueError):
        noisy, scale = vector[:0], 0.0
    if noisy.shape != vector.shape or not (np.abs(noisy).max() < 1e17 and 0 <= scale < 1e17):
        raise InputError(
            f"The mechanism must return a pair: {len(vector)} finite numbers like those it was "
            "given, and the standard deviation of their noise. Mend what it returns."
        )
    return noisy, scale


def as_statistics(
    vector: Floats, scale: float, encoding: Encoding, anchor: Anchor | None
) -> Statistics:
    size = encoding.vectors.size
    upper = np.zeros((size, size))
    upper[np.triu_indices(size, 1)] = vector[size:-1] / np.sqrt(2)
    count = float(vector[-1] / count_weight(encoding.squared_radius))
    gram = np.diag(vector[:size]) + upper + upper.T
    return Statistics(noise_scale=scale, noisy_count=count, gram=gram, anchor=anchor)

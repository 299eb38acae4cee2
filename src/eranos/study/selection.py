"""Choose which of a person's rows count, where there are more than `max_rows`.

The choice rests on that person's rows and id alone, so adding a person changes no one else's.
"""

import numpy as np

from eranos.arrays import Bools, Floats, Ints
from eranos.privacy.fingerprint import Hashes
from eranos.tables.cells import ABSENT


def within_cap(person: Ints, start: Hashes, y: Floats, features: Hashes, most: int) -> Bools:
    """A systematic sample of `most` of each person's rows, from a `start` that their id hashes to.

    Over the starts, each of n rows is taken with probability most / n, wherever it stands. The rows
    are ranked by outcome and then by their features' hash. So the sample spans the person's
    outcomes, and the order of the file does not matter. A row of no person is left out.

    >>> ranks, alike = np.arange(6.0), np.zeros(6, np.uint64)
    >>> ranks[within_cap(np.zeros(6, int), alike + np.uint64(4), ranks, alike, 2)]
    array([1., 4.])
    """
    kept, sizes = person != ABSENT, np.bincount(person + 1)
    over = np.flatnonzero(kept & (sizes[person + 1] > most))
    over = over[np.lexsort((features[over], y[over], person[over]))]
    sizes = sizes[1:][sizes[1:] > most]
    firsts = sizes.cumsum() - sizes
    offsets = (start[over[firsts]] % sizes.astype(np.uint64)).astype(np.int64)
    steps = np.arange(len(over)) * most + np.repeat(offsets - firsts * most, sizes)
    kept[over] = steps % np.repeat(sizes, sizes) < most
    return np.asarray(kept)

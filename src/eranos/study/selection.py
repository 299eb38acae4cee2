"""Choose which of a person's rows count, where there are more than `max_rows`.

The choice rests on that person's rows and id alone, so adding a person changes no one else's.
"""

import numpy as np

from eranos.arrays import Bools, Floats, Ints
from eranos.privacy.fingerprint import Hashes


def within_cap(person: Ints, start: Hashes, y: Floats, features: Hashes, most: int) -> Bools:
    """A systematic sample of `most` of each person's rows, from a `start` that their id hashes to.

    Over the starts, each of n rows is taken with probability most / n, wherever it stands. The rows
    are ranked by outcome and then by their features' hash. So the sample spans the person's
    outcomes, and the order of the file does not matter.

    >>> ranks, alike = np.arange(6.0), np.zeros(6, np.uint64)
    >>> ranks[within_cap(np.zeros(6, int), alike + np.uint64(4), ranks, alike, 2)]
    array([1., 4.])
    """
    order = np.lexsort((features, y, person))
    people = person[order]
    sizes = np.bincount(people)[people]
    ranks = np.arange(len(people)) - np.searchsorted(people, people)
    # One start for each person, whatever the caller gave: the bound on their rows rests on it.
    starts = start[order][np.arange(len(people)) - ranks]
    offsets = (starts % sizes.astype(np.uint64)).astype(np.int64)
    kept = np.empty(len(people), dtype=bool)
    kept[order] = (ranks * most + offsets) % sizes < most
    return kept

"""Arrays of coalitions, with a row for each and a column for each player."""

import numpy as np

from eranos.arrays import Bools


def subsets(start: int, stop: int, players: int) -> Bools:
    """The coalitions with these numbers. Bit i of a number says whether player i is in it."""
    octets = np.arange(start, stop, dtype="<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=players, bitorder="little").view(np.bool_)


def distinct(members: Bools) -> Bools:
    """The first of each coalition, in their order."""
    packed = np.packbits(members, axis=1)
    return members[np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])]

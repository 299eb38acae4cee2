"""Controls for a worth that is a smooth function of a sum: powers of that sum's deviation."""

from functools import reduce

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.games.regression.fit import Controls

# The cumulants of a coin, by order, as polynomials in its chance.
_CUMULANTS = {2: [0, 1, -1], 3: [0, 1, -3, 2], 4: [0, 1, -7, 12, -6], 5: [0, 1, -15, 50, -60, 24]}


def whitened(matrices: Floats, size: int) -> Floats:
    """Each matrix's deviation from their mean, in units of the identity plus `size` such means."""
    mean = matrices.mean(axis=0)
    root = np.linalg.inv(np.linalg.cholesky(np.eye(len(mean)) + size * mean))
    return np.asarray(root @ (matrices - mean) @ root.T)


def traces(members: Bools, deviations: Floats) -> Controls:
    """tr(W^2), tr(W^3) and tr(W^4), where W sums the members' `deviations`, whose total is zero.

    A moment of the memberships is a sum over the ways in which its indices can coincide. Each way
    has the product of its groups' cumulants as its weight, where the t-th power of the chance
    stands for the chance that t given players are all members. A group of one sums to zero.
    """
    count, size = members.shape[1], int(members[0].sum())
    together = np.cumprod([1, *(max(size - t, 0) / max(count - t, 1) for t in range(5))])

    def weight(*groups: int) -> float:
        polynomial = reduce(np.convolve, (np.array(_CUMULANTS[group]) for group in groups))
        return float(polynomial @ together[: len(polynomial)])

    one, two = deviations, deviations @ deviations
    squares, cubes = two.sum(axis=0), (two @ one).sum(axis=0)
    products = one[:, None] @ one
    alternating = np.einsum("ijab,ijba->i", products, products)
    second, third, fourth = _trace(one, one), _trace(two, one), _trace(two, two)
    paired = 2 * _trace(two, squares) + alternating
    means = [
        weight(2) * second.sum(),
        weight(3) * third.sum(),
        weight(4) * fourth.sum() + weight(2, 2) * paired.sum(),
    ]
    # Terms without the player are the same for all, and covariances sum to 0, so they drop out.
    own = np.column_stack(
        [
            weight(3) * second,
            weight(4) * third + 3 * weight(2, 2) * _trace(one, squares),
            weight(5) * fourth + weight(2, 3) * (4 * _trace(one, cubes) + 2 * paired),
        ]
    )
    sample = []
    for some in np.array_split(members, 1 + len(members) * one[0].size // 2**20):
        summed = np.tensordot(some, one, 1)
        squared = summed @ summed
        powers = _trace(summed, summed), _trace(squared, summed), _trace(squared, squared)
        sample.append(np.column_stack(powers))
    return Controls(np.vstack(sample) - means, own - own.mean(axis=0))


def _trace(first: Floats, second: Floats) -> Floats:
    """Of the product of two symmetric matrices."""
    return np.asarray(np.einsum("...ij,...ij->...", first, second))

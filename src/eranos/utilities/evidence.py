"""Games from Gaussian evidence. A coalition multiplies its members' likelihoods."""

from collections.abc import Mapping

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.bayes.gaussian import Evidence, Gaussian, posterior, whitened
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.games import Game

# The most numbers that one batch of coalitions' matrices may hold.
_BATCH_NUMBERS = 2**21


def surprise(evidence: Mapping[str, Evidence], *, prior: Gaussian) -> Game:
    """Bayesian surprise: KL(a coalition's posterior || prior), in nats.

    It rises on average when a party joins, but can fall in one run. It assumes honest parties.

    >>> game = surprise({"a": Evidence([[3.0]], [2.0])}, prior=Gaussian([0.0], [[1.0]]))
    >>> game([[False], [True]]).round(4)
    array([0.    , 0.4431])
    """
    return _game(evidence, prior, with_mean=True)


def information_gain(
    evidence: Mapping[str, Evidence], *, prior: Gaussian, given: str | None = None
) -> Game:
    """The entropy that a coalition's evidence removes, in nats. It never falls when one joins.

    With `given`, it is the conditional mutual information: what the coalition adds to that party's
    evidence. That party then adds nothing itself.
    """
    return _game(*conditioned(evidence, prior, given), with_mean=False)


def conditioned(
    evidence: Mapping[str, Evidence], prior: Gaussian, given: str | None
) -> tuple[Mapping[str, Evidence], Gaussian]:
    """Move the `given` party's evidence into the prior."""
    _check(evidence, prior)
    if given is None:
        return evidence, prior
    if given not in evidence:
        raise InputError(
            f"The given party, {given!r}, is not among {quoted(evidence)}. "
            "Add its release, or correct the name."
        )
    known = evidence[given]
    nothing = Evidence(0 * known.precision, 0 * known.shift)
    return {**evidence, given: nothing}, posterior(prior, known)


def _check(evidence: Mapping[str, Evidence], prior: Gaussian) -> None:
    for name, part in evidence.items():
        if len(part.shift) != len(prior.mean):
            raise InputError(
                f"The evidence of {name!r} is about {len(part.shift)} parameters and the prior "
                f"about {len(prior.mean)}. Build both from one model."
            )


def _game(evidence: Mapping[str, Evidence], prior: Gaussian, *, with_mean: bool) -> Game:
    _check(evidence, prior)
    size = len(prior.mean)
    parts = [whitened(part, prior) for part in evidence.values()]
    precisions = np.array([precision.ravel() for precision, _ in parts])
    shifts = np.array([shift for _, shift in parts])

    def batch(members: Floats) -> Floats:
        precision = (members @ precisions).reshape(-1, size, size) + np.eye(size)
        pivots = np.diagonal(np.linalg.cholesky(precision), axis1=1, axis2=2)
        nats: Floats = np.log(pivots).sum(axis=1)
        if with_mean:
            covariance = np.linalg.inv(precision)
            mean = np.einsum("mij,mj->mi", covariance, members @ shifts)
            nats += 0.5 * (np.einsum("mii->m", covariance) - size + (mean**2).sum(axis=1))
        return np.maximum(nats, 0)

    def value(members: Bools) -> Floats:
        batches = 1 + len(members) * size**2 // _BATCH_NUMBERS
        return np.concatenate([batch(part) for part in np.array_split(members * 1.0, batches)])

    return Game(evidence, value)

"""What each party's releases are worth, and what its reward should be worth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from eranos.arrays import Bools, Floats
from eranos.bayes.gaussian import Evidence, Gaussian, combined, posterior
from eranos.display.progress import tracked
from eranos.errors import InputError
from eranos.games import Game, Values, shapley
from eranos.inference.sampling.coalitions import Fits, OwnModel, prior_for
from eranos.inference.scales import scale_findings
from eranos.inference.statistics import Cohort, cohorts_of, heard, party_evidence
from eranos.messages.release import Release
from eranos.rewards.targets import breakaways, largest_rho, targets
from eranos.study.encoding import Encoding
from eranos.utilities.evidence import information_gain, surprise

# A value below this is rounding error, which the power rho would blow up into a real reward.
_NOTHING = 1e-10


@dataclass(frozen=True, eq=False)
class Appraisal:
    """Arrays follow `values.players`. They are sorted, so the releases' order changes nothing.

    `fits` is there under the full and mcmc tiers, and then takes the place of `evidence`.
    """

    encoding: Encoding
    cohorts: Mapping[str, Mapping[str, Cohort]]
    evidence: Mapping[str, Evidence]
    fits: Fits | None
    values: Values
    alone: Floats
    total: float
    rational_rho: float
    stable_rho: float

    @property
    def rho(self) -> float:
        rho = self.encoding.study.rewards.rho
        return self.rational_rho if rho == "auto" else rho

    @property
    def targets(self) -> Floats:
        return targets(self.values.values, self.alone, self.total, self.rho)

    @cached_property
    def doubts(self) -> list[str]:
        """What the first releases suggest about the study's centers and scales."""
        cohorts = (cohort for some in self.heard.values() for cohort in some)
        return list(scale_findings([c.first for c in cohorts if c.first], self.encoding))

    @property
    def heard(self) -> dict[str, list[Cohort]]:
        return {name: heard(some.values(), self.encoding) for name, some in self.cohorts.items()}

    @property
    def whole(self) -> Evidence:
        return combined(self.evidence.values(), self.encoding.study.size)

    @property
    def grand_posterior(self) -> Gaussian:
        """The coefficients' posterior from all the releases, or its first two moments."""
        if self.fits:
            return self.fits.grand.posterior.coefficients(self.encoding.size)
        return posterior(self.encoding.prior, self.whole)


def appraise(
    encoding: Encoding,
    releases: Sequence[Release],
    model: OwnModel | None = None,
    *,
    progress: bool = False,
) -> Appraisal:
    terms, inference = encoding.study.rewards, encoding.study.model.inference
    cohorts = {name: cohorts_of(own, encoding) for name, own in sorted(by_party(releases).items())}
    audible = {name: heard(some.values(), encoding) for name, some in cohorts.items()}
    evidence = {name: _evidence(name, some, encoding) for name, some in audible.items()}
    fits = None
    if inference != "gaussian" or model is not None:
        fits = Fits.of(encoding, prior_for(encoding, model), inference, audible)
        game = _sampled_game(fits, list(cohorts), progress)
    elif terms.utility == "surprise":
        game = surprise(evidence, prior=encoding.prior)
    else:
        game = information_gain(evidence, prior=encoding.prior, given=terms.given)
    values = shapley(game)
    values = replace(values, values=_snapped(values.values))
    singles, groups = np.eye(len(evidence), dtype=bool), breakaways(values.values)
    alone = _snapped(game(singles))
    total = float(_snapped(game(np.ones(len(evidence))))[0])
    rational = largest_rho(values.values, total, singles, alone)
    stable = largest_rho(values.values, total, groups, _snapped(game(groups)))
    return Appraisal(encoding, cohorts, evidence, fits, values, alone, total, rational, stable)


def by_party(releases: Sequence[Release]) -> dict[str, list[Release]]:
    """In the order of each party's first release."""
    grouped: dict[str, list[Release]] = {}
    for release in releases:
        grouped.setdefault(release.party, []).append(release)
    return grouped


def _sampled_game(fits: Fits, names: Sequence[str], progress: bool) -> Game:
    def value(coalitions: Bools) -> list[float]:
        rows = tracked(list(coalitions), "Fitting coalitions", progress=progress)
        return [fits.surprise(compress(names, members)) for members in rows]

    return Game(names, value)


def _evidence(party: str, cohorts: Sequence[Cohort], encoding: Encoding) -> Evidence:
    try:
        return party_evidence(cohorts, encoding)
    except (InputError, np.linalg.LinAlgError):
        raise InputError(
            f"The release of {party!r} holds statistics that no table could give. "
            "Ask the party for it again."
        ) from None


def _snapped(nats: Floats) -> Floats:
    return np.where(np.abs(nats) < _NOTHING, 0.0, nats)

"""What each release is worth, and the posterior that each party has earned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eranos.arrays import Floats
from eranos.bayes.gaussian import Evidence, Gaussian, combined, posterior
from eranos.errors import InputError
from eranos.games import Values, shapley
from eranos.inference.statistics import evidence_from
from eranos.messages.release import Release
from eranos.rewards import controls
from eranos.rewards.targets import targets
from eranos.study.encoding import Encoding
from eranos.utilities.evidence import conditioned, information_gain, surprise

# A value below this is rounding error, which the power rho would blow up into a real reward.
_NOTHING = 1e-10


@dataclass(frozen=True, eq=False)
class Appraisal:
    """Arrays follow `values.players`. They are sorted, so the releases' order changes nothing."""

    encoding: Encoding
    evidence: Mapping[str, Evidence]
    values: Values
    alone: Floats
    total: float
    targets: Floats

    @property
    def whole(self) -> Evidence:
        return combined(self.evidence.values(), self.encoding.size)

    @property
    def grand_posterior(self) -> Gaussian:
        return posterior(self.encoding.prior, self.whole)


def appraise(encoding: Encoding, releases: Sequence[Release]) -> Appraisal:
    terms = encoding.study.rewards
    ordered = sorted(releases, key=lambda release: release.party)
    evidence = {release.party: _evidence(release, encoding) for release in ordered}
    if terms.utility == "surprise":
        game = surprise(evidence, prior=encoding.prior)
    else:
        game = information_gain(evidence, prior=encoding.prior, given=terms.given)
    values = shapley(game)
    values = replace(values, values=_snapped(values.values))
    alone = _snapped(game(np.eye(len(evidence))))
    total = float(_snapped(game(np.ones(len(evidence))))[0])
    return Appraisal(
        encoding, evidence, values, alone, total, targets(values.values, alone, total, terms.rho)
    )


def earned(appraisal: Appraisal, rng: np.random.Generator) -> list[tuple[Gaussian, float]]:
    """Each party's reward posterior, and what it is worth under the study's utility."""
    encoding, whole = appraisal.encoding, appraisal.whole
    terms, prior = encoding.study.rewards, encoding.prior
    path = controls.thinned(whole, rng) if terms.control == "thin" else controls.tempered(whole)
    if terms.utility == "surprise":
        worth, stops = controls.worth_along(path, prior, with_mean=True), path.stops
    else:
        # Information gain ignores the shift, so thinning does not change it.
        rest, known = conditioned(appraisal.evidence, prior, terms.given)
        valued = controls.tempered(combined(rest.values(), encoding.size))
        worth, stops = controls.worth_along(valued, known, with_mean=False), valued.stops
    kappas = [controls.solve_kappa(worth, stops, target) for target in appraisal.targets]
    beliefs = [posterior(prior, path.at(kappa)) for kappa in kappas]
    return list(zip(beliefs, worth(np.array(kappas)).tolist(), strict=True))


def _evidence(release: Release, encoding: Encoding) -> Evidence:
    try:
        return evidence_from(release.statistics, encoding)
    except (InputError, np.linalg.LinAlgError):
        raise InputError(
            f"The release of {release.party!r} holds statistics that no table could give. "
            "Ask the party for it again."
        ) from None


def _snapped(nats: Floats) -> Floats:
    return np.where(np.abs(nats) < _NOTHING, 0.0, nats)

"""What else the releases could have given. It reads only the releases, and costs no privacy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from eranos.arrays import Floats
from eranos.bayes.kernel import Kernel
from eranos.games import Game, Values, interactions
from eranos.games.pairs import Interactions
from eranos.inference.cohorts import non_empty, read_party
from eranos.mediator.owners import Sites, pooled, stakes
from eranos.mediator.valuation import (
    Appraisal,
    padded,
    playing,
    rough_evaluations,
    share_game,
    share_values,
)
from eranos.study.rewards import CORES
from eranos.study.terms import Study

REDRAWS = 40
_REACH = 1.7
# With more parties or more multiply-adds than these, redrawing would take minutes.
_MOST_REDRAWN, _MOST_WORK = 200, 2e11
_MOST_PAIRED = 12


def redrawable(study: Study, parties: int) -> bool:
    work = REDRAWS * rough_evaluations(parties) * Kernel(study.size, with_mean=True).cost
    return parties <= _MOST_REDRAWN and work <= _MOST_WORK


def share_ranges(appraisal: Appraisal, seed: int) -> dict[str, tuple[float, float]]:
    """Where each share's mean over the privacy noise lies, with a probability of about 0.9.

    The rows are unknown, so fresh noise goes on top of the old. That shifts the shares as well as
    spreading them, as the first noise did, so a range counts both.
    """
    names = list(appraisal.sites)
    if not redrawable(appraisal.encoding.study, len(names)):
        return {}
    rng = np.random.default_rng(seed)
    cohorts = [cohort for own in appraisal.cohorts.values() for cohort in own.values()]
    redraws = REDRAWS if any(one.noised for c in cohorts for one in c.readers) else 1
    drawn = np.array([_reshared(appraisal, rng) for _ in range(redraws)])
    shares = np.array([one.share for one in appraisal.stakes.values()])
    reach = _REACH * np.sqrt(np.mean((drawn - shares) ** 2, axis=0))
    ends = np.clip(shares + np.array([-reach, reach]), *_possible(appraisal, drawn))
    return {name: (low, high) for name, (low, high) in zip(names, ends.T.tolist(), strict=True)}


def values_with_more_noise(
    appraisal: Appraisal, ratios: Mapping[str, float], seed: int, draws: int
) -> Floats:
    """The mean values, had each party's statistics had `ratios` times their noise."""
    rng = np.random.default_rng(seed)
    drawn = [_revalued(appraisal, _renoised(appraisal, ratios, rng)).values for _ in range(draws)]
    return np.asarray(np.mean(drawn, axis=0))


def pairs(games: Sequence[Game], weights: Mapping[str, float]) -> Interactions:
    """Mean Shapley interactions among the weightiest parties, as if they were the only ones."""
    heaviest = set(sorted(weights, key=lambda name: -weights[name])[:_MOST_PAIRED])
    kept = [name for name in weights if name in heaviest]
    found = [interactions(among(game, kept)) for game in games]
    return replace(found[0], values=np.mean([one.values for one in found], axis=0))


def among(game: Game, names: Sequence[str]) -> Game:
    """A name that is not a player adds nothing."""
    if tuple(names) == game.players:
        return game
    places = np.array([[name == player for player in game.players] for name in names])
    return Game(names, lambda members: game(members @ places.astype(np.float32) > 0))


def _reshared(appraisal: Appraisal, rng: np.random.Generator) -> list[float]:
    """Each party's share of the pot, under fresh noise."""
    sites = _renoised(appraisal, {}, rng)
    values = _revalued(appraisal, sites)
    if appraisal.encoding.study.rewards.moves_shares:  # a floor or a cap comes after conduct
        factors = [appraisal.factors.get(name, 1) for name in values.players]
        values = replace(values, values=values.values * factors)
    return [one.share for one in stakes(appraisal.encoding, sites, values).values()]


def _possible(appraisal: Appraisal, drawn: Floats) -> tuple[Floats, Floats]:
    """The floor and the cap, as far as every draw kept to them. One that earns nothing gets 0."""
    terms = appraisal.encoding.study.rewards
    parts, shares = np.array([(one.part, one.share) for one in appraisal.stakes.values()]).T
    seen = np.vstack([drawn, shares])
    least = np.minimum(parts * (terms.share_floor or 0), seen.min(axis=0))
    return least, np.maximum(parts * terms.share_cap if terms.share_cap else 1, seen.max(axis=0))


def _renoised(appraisal: Appraisal, ratios: Mapping[str, float], rng: np.random.Generator) -> Sites:
    encoding = appraisal.encoding
    return {
        name: {title: one.renoised(encoding, rng, ratios.get(name)) for title, one in own.items()}
        for name, own in appraisal.sites.items()
    }


def _revalued(appraisal: Appraisal, sites: Sites) -> Values:
    """Always by Gaussian evidence, and with the same sample of coalitions each time."""
    encoding, terms = appraisal.encoding, appraisal.encoding.study.rewards
    counted = {n: non_empty(own.values(), encoding) for n, own in pooled(sites, terms).items()}
    evidence = {
        name: read_party(some, encoding, appraisal.decoder) for name, some in counted.items()
    }
    utility = replace(appraisal.utility, read=evidence, players=playing(counted, terms))
    game = share_game(utility, appraisal.rules)
    # A linear program for each draw would take minutes.
    many = len(game.players) > _MOST_PAIRED and terms.valuation in CORES
    terms = terms.model_copy(update={"valuation": "shapley"}) if many else terms
    values = share_values(utility, game, terms, 0, replace(appraisal.rules, rough=True))
    return padded(values, appraisal.values.players)

"""A settlement in plain words."""

from collections.abc import Iterator, Mapping, Sequence

from eranos.display.text import counted
from eranos.inference.statistics import is_silent
from eranos.mediator.appraisal import Appraisal
from eranos.messages.release import Release
from eranos.messages.statement import Account
from eranos.rewards.targets import graded
from eranos.study.terms import Rewards

_MEASURES = {
    "surprise": "how far releases move the shared model from the prior (Bayesian surprise)",
    "information-gain": "how much uncertainty about the shared model releases remove",
    "cmi": "how much uncertainty about the shared model releases remove beyond that of {given}",
}
_CONTROLS = {
    "temper": (
        "Rewards are graded by tempering, which mainly widens their uncertainty: averaging the "
        "draws recovers most of the full model's point estimate, even for a small share."
    ),
    "thin": (
        "Rewards are graded by thinning, which removes information: averaging the draws recovers "
        "only the estimate that this reward is worth."
    ),
}
_PRIOR_ONLY = (
    "A reward worth nothing is the study's prior: its coefficients say nothing about anyone's rows."
)
NOBODY_EARNS = "No party has a positive value, so the shares are equal."


def measure(terms: Rewards) -> str:
    return _MEASURES[terms.utility].format(given=repr(terms.given))


def remarks(appraisal: Appraisal, releases: Sequence[Release]) -> Mapping[str, list[str]]:
    """What was out of the ordinary for each party."""
    encoding, values = appraisal.encoding, appraisal.values
    terms, statistics = encoding.study.rewards, {r.party: r.statistics for r in releases}
    by_rule = graded(values.values, appraisal.total, terms.rho)

    def about(index: int, name: str) -> Iterator[str]:
        if is_silent(statistics[name], encoding):
            yield (
                "The release counts for nothing, because its noised row count cannot be told from "
                "zero. That takes more rows or a larger epsilon."
            )
        if name == terms.given:
            yield "The study takes this release as given: its value is 0, its reward the prior."
        if values.values[index] < 0:
            yield f"The value is negative, {values.values[index]:.3g} nats, and counts as 0."
        if appraisal.alone[index] > appraisal.total * (1 + 1e-9):
            yield "The target was capped at what all releases are worth, below the value alone."
        elif appraisal.targets[index] > by_rule[index] * (1 + 1e-9):
            yield f"The target was raised from {by_rule[index]:.3g} nats to the value alone."

    return {name: list(about(index, name)) for index, name in enumerate(values.players)}


def summary(
    own: Account, appraisal: Appraisal, pot: float | None, amendments: Sequence[str]
) -> Iterator[str]:
    study, total = appraisal.encoding.study, appraisal.total
    parties = counted(len(appraisal.evidence), "party", "parties")
    noise = "without noise" if own.epsilon is None else f"at epsilon {own.epsilon:g}"
    yield f"{own.name} took part in the study {study.name!r}, of {parties}, and released {noise}."
    yield f"Worth is counted in nats. It measures {measure(study.rewards)}."
    yield f"Alone, your release is worth {own.alone:.3g} nats. All together are worth {total:.3g}."
    yield (
        f"Your value, which is what you add on average over every order of joining, is "
        f"{own.value:.3g} nats. That makes your share {own.share:.1%}."
    )
    if appraisal.values.values.max() <= 0:
        yield NOBODY_EARNS
    fraction = f", or {own.reward_value / total:.0%} of the full model" if total else ""
    yield (
        f"Your reward is {study.rewards.draws:,} draws from a model worth "
        f"{own.reward_value:.3g} nats{fraction}. Use it with `eranos show` and `eranos predict`, "
        "adding --own-data to tune it to your own rows."
    )
    if pot is not None:
        yield f"Your part of the pot of {pot:,.2f} is {own.payment:,.2f}."
    yield _CONTROLS[study.rewards.control] if own.reward_value else _PRIOR_ONLY
    if study.rewards.publish:
        yield "The study publishes the full model's coefficients, so anyone can read its estimates."
    if amendments:
        yield amended(amendments)


def amended(amendments: Sequence[str]) -> str:
    return f"The terms were amended after a release was made: {'; '.join(amendments)}."

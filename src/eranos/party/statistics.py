"""From encoded rows to a release: select, clip, sum and add noise."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from eranos.errors import InputError
from eranos.messages.base import FORMAT, PrivacyLabel
from eranos.messages.release import (
    Anchor,
    Answers,
    Described,
    Release,
    StatedRenyi,
    Statistics,
    Update,
)
from eranos.privacy.accounting import Renyi
from eranos.privacy.budget import DEFAULT_COHORT
from eranos.privacy.gaussian_mechanism import (
    MAX_SCALE,
    ExactSum,
    Sampler,
    add_noise,
    exact_sum,
    noised_sums,
)
from eranos.records import digest
from eranos.study.description import Describer
from eranos.study.encoding import Encoding
from eranos.study.hashes import agreed_terms
from eranos.study.rows import Rows
from eranos.study.terms import Study

_METHODS: dict[type, Any] = {Statistics: "statistics", Update: "dp-sgd", Answers: "probes"}
_ON_BASIS = "The study's model is on a basis. Use eranos.fusion.release_rows or release_model."


def summed(
    blocks: Iterable[Rows], encoding: Encoding, anchor: Anchor | None, epsilon: float | None
) -> ExactSum:
    """For a release at `epsilon`, where None means no noise."""
    if encoding.kind.on_basis:
        raise InputError(_ON_BASIS)
    bounds = anchor.bounds if anchor else encoding.first_bounds(epsilon)
    vectors = encoding.vectors_at(bounds, anchor.mean if anchor else None)
    describer = Describer(encoding, refining=bool(anchor))
    clipped = (vectors.of(rows.x, rows.y) for rows in describer(blocks))
    total = exact_sum(clipped, vectors.size, encoding.squared_radius)
    return replace(total, bounds=bounds, description=describer.total)


def checked_scale(encoding: Encoding, epsilon: float | None, anchor: Anchor | None = None) -> float:
    """The noise for `epsilon`, where None means none."""
    scale = 0.0 if epsilon is None else encoding.noise_scale(epsilon, refining=bool(anchor))
    if scale > MAX_SCALE:
        raise InputError(
            f"Epsilon {epsilon:g} needs noise of scale {scale:.3g}, more than can be drawn "
            "exactly, and would say nothing. Choose a larger epsilon, or a smaller max_rows."
        )
    return scale


def noised_statistics(
    total: ExactSum,
    encoding: Encoding,
    sampler: Sampler,
    epsilon: float | None,
    anchor: Anchor | None,
) -> Statistics:
    scale, described = checked_scale(encoding, epsilon, anchor), None
    gram, count = add_noise(total, scale, encoding.squared_radius, sampler)
    if total.description is not None:
        described = Described(lines=noised_sums(total.description, scale, sampler, 1)[0])
    return Statistics(
        noise_scale=scale, noisy_count=count, gram=gram, anchor=anchor, bounds=total.bounds,
        description=described,
    )  # fmt: skip


def noised_release(
    total: ExactSum,
    encoding: Encoding,
    sampler: Sampler,
    *,
    privacy: PrivacyLabel,
    party: str,
    epsilon: float | None,
    cohort: str = DEFAULT_COHORT,
    round: int = 1,
    anchor: Anchor | None = None,
    renyi: Renyi | None = None,
) -> Release:
    statistics = noised_statistics(total, encoding, sampler, epsilon, anchor)
    return labeled(
        encoding.study, statistics, privacy=privacy, party=party, epsilon=epsilon, cohort=cohort,
        round=round, renyi=renyi,
    )  # fmt: skip


def labeled(
    study: Study,
    content: Statistics | Update | Answers,
    *,
    privacy: PrivacyLabel,
    party: str,
    epsilon: float | None,
    cohort: str = DEFAULT_COHORT,
    round: int = 1,
    renyi: Renyi | None = None,
    absent: tuple[str, ...] = (),
) -> Release:
    return Release(
        kind="release",
        format=FORMAT,
        method=_METHODS[type(content)],
        privacy="none" if study.exposed and privacy == "dp" else privacy,
        party=party,
        cohort=cohort,
        round=round,
        sequence=1,
        epsilon=epsilon,
        delta=None if epsilon is None else study.privacy.delta,
        renyi=renyi and StatedRenyi(order=renyi.order, epsilon=renyi.epsilon),
        unit=study.privacy.unit,
        max_rows=study.privacy.max_rows,
        encoding_hash=study.encoding_hash,
        terms_hash=digest(agreed_terms(study)),
        terms=agreed_terms(study),
        statistics=content if isinstance(content, Statistics) else None,
        update=content if isinstance(content, Update) else None,
        probes=content if isinstance(content, Answers) else None,
        exposed=True if study.exposed else None,
        absent=absent,
    )


def check_method(method: str) -> None:
    if method == "probes":
        raise InputError("A model's answers are released from Python: eranos.fusion.release_model.")
    if method not in ("statistics", "dp-sgd"):
        raise InputError(f"There is no release method {method!r}. Use 'statistics' or 'dp-sgd'.")

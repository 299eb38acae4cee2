"""Settle a collaboration."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eranos.arrays import Rng
from eranos.bayes.gaussian import sample
from eranos.games.money import Amount, cents_in
from eranos.inference.coefficients import Coefficients, coefficient_table
from eranos.inference.scales import scale_findings
from eranos.mediator import wording
from eranos.mediator.admission import admit, all_amendments, weakest_privacy
from eranos.mediator.appraisal import Appraisal, appraise, earned
from eranos.mediator.checks import party_checks, settlement_checks
from eranos.mediator.names import folder_name
from eranos.mediator.settlement import Settlement
from eranos.messages.base import FORMAT
from eranos.messages.release import Release
from eranos.messages.reward import Reward
from eranos.messages.statement import Account, FiledAccount, Statement, Summary
from eranos.study.encoding import Encoding
from eranos.study.findings import warn
from eranos.study.terms import Study, checked_study


def settle(
    study: Study,
    releases: Iterable[Release] | Mapping[str, Release],
    *,
    pot: Amount | None = None,
    amended: bool = False,
    allow_simulated: bool = False,
    rng: Rng = None,
) -> Settlement:
    """Value the releases, share the credit by Shapley value, and draw each party's reward.

    `pot` is money to split by the shares. `amended` accepts releases made under other reward
    terms, and says so in every statement. `allow_simulated` accepts releases with seeded noise.
    `rng` makes the draws repeatable, for experiments: a party that can guess it can undo its
    reward's grading. By default the seed is secret.
    """
    encoding = Encoding.of(checked_study(study))
    releases = releases.values() if isinstance(releases, Mapping) else releases
    releases = [releases] if isinstance(releases, Release) else list(releases)
    admit(encoding, releases, amended=amended, allow_simulated=allow_simulated)
    pot = None if pot is None else cents_in(pot) / 100
    seed = secrets.token_bytes(32) if rng is None else np.random.default_rng(rng).bytes(32)
    warn(scale_findings([release.statistics for release in releases], encoding))
    return paid(appraise(encoding, releases), releases, pot, seed.hex())


def paid(
    appraisal: Appraisal, releases: Sequence[Release], pot: float | None, seed: str
) -> Settlement:
    """Draw the rewards and write up the accounts. The same arguments give the same settlement."""
    study, names = appraisal.encoding.study, appraisal.values.players
    beliefs = dict(zip(names, earned(appraisal, _stream(seed, "control")), strict=True))
    privacy, encoding_hash = weakest_privacy(releases), study.encoding_hash
    rewards = {
        release.party: Reward(
            kind="reward",
            format=FORMAT,
            privacy=privacy,
            party=release.party,
            encoding_hash=encoding_hash,
            study=study,
            draws=sample(
                beliefs[release.party][0],
                study.rewards.draws,
                _stream(seed, f"party {release.party}"),
            ),
        )
        for release in releases
    }
    accounts = [_account(appraisal, r, beliefs[r.party][1], pot) for r in releases]
    statements, summary = _written_up(appraisal, releases, accounts, pot)
    coefficients = published(appraisal, privacy) if study.rewards.publish else None
    return Settlement(study, tuple(releases), rewards, statements, coefficients, summary, seed)


def published(appraisal: Appraisal, privacy: str) -> Coefficients:
    belief = appraisal.grand_posterior
    return coefficient_table(
        appraisal.encoding,
        belief.mean,
        belief.covariance,
        privacy=privacy,
        source="from all releases",
    )


def _stream(seed: str, purpose: str) -> np.random.Generator:
    """Streams are derived one way, so a party that works out its own learns of no other."""
    key = hmac.digest(bytes.fromhex(seed), purpose.encode(), hashlib.sha256)
    return np.random.default_rng(int.from_bytes(key))


def _account(appraisal: Appraisal, release: Release, worth: float, pot: float | None) -> Account:
    values = appraisal.values
    index = values.players.index(release.party)
    return Account(
        name=release.party,
        epsilon=release.epsilon,
        alone=appraisal.alone[index],
        value=values.values[index],
        share=values.shares[index],
        target_value=appraisal.targets[index],
        reward_value=worth,
        payment=None if pot is None else float(values.split(pot)[release.party]),
    )


def _written_up(
    appraisal: Appraisal,
    releases: Sequence[Release],
    accounts: Sequence[Account],
    pot: float | None,
) -> tuple[dict[str, Statement], Summary]:
    encoding, study = appraisal.encoding, appraisal.encoding.study
    privacy, amendments = weakest_privacy(releases), all_amendments(study, releases)
    common: dict[str, Any] = {
        "format": FORMAT,
        "privacy": privacy,
        "study": study.name,
        "encoding_hash": study.encoding_hash,
        "terms_hash": study.terms_hash,
        "utility": study.rewards.utility,
        "total": appraisal.total,
        "pot": pot,
        "amendments": amendments,
    }
    remarks = wording.remarks(appraisal, releases)
    doubts = list(scale_findings([release.statistics for release in releases], encoding))
    top_value = max(account.value for account in accounts)
    statements = {
        own.name: Statement(
            kind="statement",
            party_count=len(accounts),
            top_value=top_value,
            rho=study.rewards.rho,
            summary=(
                *wording.summary(own, appraisal, pot, amendments),
                *remarks[own.name],
                *doubts,
            ),
            checks=party_checks(own, accounts, appraisal.total, privacy, study.rewards.given),
            **common,
            **own.model_dump(),
        )
        for own in accounts
    }
    notes = [f"{own.name}: {remark}" for own in accounts for remark in remarks[own.name]]
    notes += [wording.NOBODY_EARNS] * (top_value <= 0)
    notes += [wording.amended(amendments)] * bool(amendments)
    summary = Summary(
        kind="settlement",
        parties=tuple(
            FiledAccount(**own.model_dump(), folder=folder_name(own.name)) for own in accounts
        ),
        checks=settlement_checks(accounts, [statement.checks for statement in statements.values()]),
        notes=(*notes, *doubts),
        **common,
    )
    return statements, summary

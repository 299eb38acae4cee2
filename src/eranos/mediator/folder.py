"""A settlement on disk.

settlement.json      for the mediator and an auditor; written last
coefficients.csv     if the study publishes
audit/               the study, every release, and the secret seed
parties/NAME/        all that one party receives
"""

from collections.abc import Sequence
from pathlib import Path

from eranos.errors import InputError
from eranos.files import PathLike, explained, write_bytes
from eranos.mediator.appraisal import appraise
from eranos.mediator.names import folder_name
from eranos.mediator.settlement import Settlement
from eranos.mediator.settling import paid, published
from eranos.messages.base import FORMAT
from eranos.messages.release import Release
from eranos.messages.reward import FILE_NAME as REWARD
from eranos.messages.reward import Reward
from eranos.messages.statement import FILE_NAME as STATEMENT
from eranos.messages.statement import Secret, Statement, Summary
from eranos.study.encoding import Encoding
from eranos.study.findings import warn
from eranos.study.records import digest
from eranos.study.terms import Study

_SUMMARY, _COEFFICIENTS = "settlement.json", "coefficients.csv"
_SECRET, _STUDY = "audit/secret.json", "audit/study.toml"


def save(settlement: Settlement, folder: PathLike) -> Settlement:
    root, inputs = Path(folder), _inputs_hash(settlement.study, settlement.releases)
    with explained(folder, "write to"):
        seed = _stored_seed(root, inputs) or settlement._seed
        (root / "audit").mkdir(mode=0o700, parents=True, exist_ok=True)
        old_pot = Summary.load(root / _SUMMARY).pot if (root / _SUMMARY).exists() else None
    pot = old_pot if settlement._summary.pot is None else settlement._summary.pot
    if (seed, pot) != (settlement._seed, settlement._summary.pot):
        notice = f"{root} already holds this settlement, so its draws are kept."
        if old_pot is not None:
            change = "stays" if pot == old_pot else f"becomes {pot:,.2f}"
            notice += f" Its pot of {old_pot:,.2f} {change}."
        warn([notice])
        appraisal = appraise(Encoding.of(settlement.study), settlement.releases)
        settlement = paid(appraisal, settlement.releases, pot, seed)
    # The seed goes first, so that an interrupted run cannot hand out a second set of draws.
    secret = Secret(kind="secret", format=FORMAT, inputs_hash=inputs, seed=seed)
    write_bytes(root / _SECRET, secret.to_bytes(), secret=True)
    settlement.study.save(root / _STUDY)
    for release in settlement.releases:
        release.save(_release_path(root, release.party))
        settlement.rewards[release.party].save(_party_folder(root, release.party) / REWARD)
        settlement.statements[release.party].save(_party_folder(root, release.party) / STATEMENT)
    if settlement.coefficients:
        settlement.coefficients.save(root / _COEFFICIENTS)
    settlement._summary.save(root / _SUMMARY)
    return settlement


def load(folder: PathLike) -> Settlement:
    root = Path(folder)
    summary, study = Summary.load(root / _SUMMARY), Study.load(root / _STUDY)
    names = [party.name for party in summary.parties]
    releases = tuple(Release.load(_release_path(root, name)) for name in names)
    secret = Secret.load(root / _SECRET)
    if secret.inputs_hash != _inputs_hash(study, releases):
        raise InputError(
            f"The study or a release under {root / 'audit'} is not the one that was settled. "
            "Restore the folder from a copy, or settle the original files into it again."
        )
    coefficients = None
    if study.rewards.publish:
        coefficients = published(appraise(Encoding.of(study), releases), summary.privacy)
    rewards = {name: Reward.load(_party_folder(root, name) / REWARD) for name in names}
    statements = {name: Statement.load(_party_folder(root, name) / STATEMENT) for name in names}
    return Settlement(study, releases, rewards, statements, coefficients, summary, secret.seed)


def _inputs_hash(study: Study, releases: Sequence[Release]) -> str:
    """The pot is left out: it changes no draw."""
    # Defaults are left out so that a field added later changes no stored hash.
    contents = sorted(digest(r.model_dump(mode="json", exclude_defaults=True)) for r in releases)
    return digest([study.encoding_hash, study.terms_hash, contents])


def _stored_seed(root: Path, inputs_hash: str) -> str | None:
    if (root / _SECRET).exists():
        secret = Secret.load(root / _SECRET)
        if secret.inputs_hash == inputs_hash:
            return secret.seed
        raise InputError(
            f"{root} holds a settlement of another study or other releases. Choose a new folder, "
            "so that the old record is kept."
        )
    for name in (_SUMMARY, _COEFFICIENTS, _STUDY, "parties"):
        if (root / name).exists():
            raise InputError(
                f"{root / name} exists and would be overwritten, but {root / _SECRET} is not there "
                "to show that it is this settlement. Choose a new folder."
            )
    return None


def _release_path(root: Path, party: str) -> Path:
    return root / "audit" / "releases" / f"{folder_name(party)}.json"


def _party_folder(root: Path, party: str) -> Path:
    return root / "parties" / folder_name(party)

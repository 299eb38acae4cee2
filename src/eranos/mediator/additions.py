"""Splice the columns that parties added later into a settlement's releases, for a re-analysis."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from eranos.arrays import Floats
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import PathLike, explained
from eranos.inference.cohorts import READERS
from eranos.mediator.admission import by_party
from eranos.mediator.rounds import epsilon_spent
from eranos.mediator.settlement import Settlement
from eranos.messages.addition import Addition, key_of
from eranos.messages.release import Release, Statistics, current
from eranos.records import Record
from eranos.study.added_columns import spliced, steepening, widened_anchor, with_added
from eranos.study.encoding import Encoding
from eranos.study.terms import Study

Given = Addition | PathLike | Iterable[Addition | PathLike]


def checked_additions(settlement: Settlement, given: Given) -> list[Addition]:
    """From additions, their files, or folders of them."""
    additions = list(dict.fromkeys(_loaded(given)))
    settled = {
        (one.party, one.cohort, key_of(part))
        for one in current(settlement.releases)
        if (part := _sums(one))
    }
    for place, one in enumerate(additions):
        whose = f"The addition of {one.party!r}"
        if one.privacy != "dp" and settlement.privacy != "simulated":
            raise InputError(f"{whose} is simulated. Ask for one from `eranos add-columns`.")
        if not any((one.party, one.cohort, key) in settled for key in one.lines):
            raise InputError(
                f"{whose} is for releases that do not count in this settlement. Give the "
                "settlement that holds them, or leave the addition out."
            )
        if list(one.features.items()) != list(additions[0].features.items()):
            raise InputError(
                f"{whose} declares {quoted(one.features)} otherwise than that of "
                f"{additions[0].party!r} does {quoted(additions[0].features)}. Give only additions "
                "that were made with one study file."
            )
        if any((one.party, one.cohort) == (o.party, o.cohort) for o in additions[:place]):
            raise InputError(
                f"There are two additions of {one.party!r} for the cohort {one.cohort!r}. Leave "
                "the earlier one out."
            )
    return additions


def with_spend(settlement: Settlement, additions: Sequence[Addition]) -> Settlement:
    """With the additions counted in each party's epsilon."""
    releases, study = by_party(settlement.releases), settlement.study
    accounts = []
    for account in settlement._summary.parties:
        own = [one for one in additions if one.party == account.name]
        spent = epsilon_spent(releases[account.name], study, own) if own else account.epsilon
        accounts.append(account.model_copy(update={"epsilon": spent}))
    summary = settlement._summary.model_copy(update={"parties": tuple(accounts)})
    return replace(settlement, _summary=summary)


def widened(settlement: Settlement, additions: Sequence[Addition]) -> Settlement:
    """As if the study had had the added columns. Only its study, releases and epsilons are so."""
    if not additions:
        return settlement
    study, releases = spliced_in(settlement.study, settlement.releases, additions)
    return replace(with_spend(settlement, additions), study=study, releases=releases)


def spliced_in(
    study: Study, releases: Sequence[Release], additions: Sequence[Addition]
) -> tuple[Study, list[Release]]:
    """A release that was made after its cohort's addition is left out."""
    features, own = additions[0].features, {(one.party, one.cohort): one for one in additions}
    if any(name in study.features or one.impute != "center" for name, one in features.items()):
        raise _altered(additions[0])
    encoding, wider, lines, scales = Encoding.of(with_added(study, features)), [], [], []
    for release in current(releases):
        addition, part = own.get((release.party, release.cohort)), _sums(release)
        if not (addition and part):
            lacking = release.model_copy(update={"absent": (*release.absent, *features)})
            wider += [] if addition else [_widened(encoding, lacking, None)]
        elif (added := addition.lines.get(key_of(part))) is not None:
            if added.shape != (encoding.added.sum(), encoding.size + 2) or not part.noise_scale:
                raise _altered(addition)
            wider.append(_widened(encoding, release, added))
            lines.append(added)
            scales.append(part.noise_scale)
    return with_added(study, features, steepening(encoding, lines, scales)), wider


def _widened(encoding: Encoding, release: Release, lines: Floats | None) -> Release:
    if not (part := _sums(release)):
        return release
    anchor = part.anchor and part.anchor.model_copy(
        update={"mean": tuple(widened_anchor(encoding, part.anchor.mean).tolist())}
    )
    part = part.model_copy(update={"gram": spliced(encoding, part.gram, lines), "anchor": anchor})
    return release.model_copy(update={"statistics": part})


def _sums(release: Release) -> Statistics | None:
    return release.statistics if READERS[release.method].summed else None


def _altered(addition: Addition) -> InputError:
    return InputError(
        f"The addition of {addition.party!r} was altered: its entries are not those of its "
        "columns. Ask the party for it again."
    )


def _loaded(given: Given) -> Iterator[Addition]:
    if isinstance(given, Addition):
        yield given
    elif isinstance(given, str | Path):
        with explained(given, "read"):
            paths = sorted(Path(given).glob("[!.]*")) if Path(given).is_dir() else [Path(given)]
        if not paths:
            raise InputError(f"{given} holds no additions. Put them there, or name each one.")
        yield from map(Addition.load, paths)
    elif isinstance(given, Iterable) and not isinstance(given, Record):
        for one in given:
            yield from _loaded(one)
    else:
        raise InputError(
            f"One of the additions is a {type(given).__name__}. Give what eranos.add_columns "
            "returns, or its file."
        )

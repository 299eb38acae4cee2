"""The mediator's step between two rounds of federated averaging (McMahan et al. 2017).

One process, files and the service all average here. It sees only what was released.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from eranos.arrays import Floats
from eranos.display.text import quoted
from eranos.errors import InputError, warn
from eranos.files import PathLike
from eranos.mediator.admission import admit, check_senders, checked_releases
from eranos.messages.release import Release, Update, start_hash
from eranos.messages.shared import SharedWeights, as_sent, round_update, shared, weights_for
from eranos.messages.signing import Key, checked_key
from eranos.study.encoding import Encoding
from eranos.study.terms import Study, checked_study

# The most numbers that are averaged at once, so that memory does not grow with the parties.
_AT_ONCE = 2**24


def average(
    study: Study,
    releases: Iterable[Release],
    *,
    previous: SharedWeights | PathLike | None = None,
    model: object = None,
    key: Key | None = None,
    amended: bool = False,
) -> SharedWeights:
    """Average one round's DP-SGD releases into the weights that the next round starts from.

    Every party gets the result, and gives it to `eranos.release` as `interim`. The last round is
    not averaged: settle the releases of all the rounds together.

    Args:
        study: The agreed terms, with `rounds` under [model.training].
        releases: One from each party that trained in the round.
        previous: The shared weights that the round started from, or their file. Round 1 has none.
        model: As in `eranos.release`.
        key: The mediator's key, which signs the result. A study that names its mediator needs it.
        amended: As in `eranos.settle`.

    >>> import tempfile, warnings, pandas as pd, eranos
    >>> study = Study.from_dict({
    ...     "name": "rents",
    ...     "target": {"column": "y", "range": [0, 1]},
    ...     "features": {"x": {"range": [0, 1]}},
    ...     "model": {"training": {"rounds": 2, "steps": 4}},
    ... })
    >>> rows = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["x", "y"])
    >>> with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
    ...     ledger = eranos.Ledger(f"{folder}/a.ledger", budget=1)
    ...     own = {"party": "a", "epsilon": 1, "ledger": ledger, "method": "dp-sgd"}
    ...     weights = average(study, [eranos.release(study, rows, **own)])
    ...     eranos.release(study, rows, interim=weights, **own).round
    2
    """
    from eranos.inference.network import network_for

    encoding, releases = Encoding.of(checked_study(study)), checked_releases(releases)
    rounds, key = study.model.training.rounds, None if key is None else checked_key(key)
    if rounds == 1:
        raise InputError(
            "The study trains in one round, so there is nothing to average. Settle its releases."
        )
    if study.network.mediator not in (None, key and key.public):
        raise InputError(
            "The study names its mediator, and the parties take only weights that it signed. Give "
            "that key with --key (key= in Python)."
        )
    admit(encoding, releases, amended=amended, allow_simulated=False)
    check_senders(study, releases)
    number, start = 1, network_for(encoding, model)._start
    if previous is not None:
        number, start = weights_for(study, previous, len(start))
    _check_round(study, releases, number, start)
    names = [one.party for one in releases]
    if absent := [name for name in study.members if name not in names]:
        warn([f"Round {number} is averaged without {quoted(absent)}, who can join the next."])
    # Sums are rounded, so the order must not be that in which the files were named.
    order = list(study.members) or sorted(names)
    ordered = sorted(releases, key=lambda one: order.index(one.party))
    return shared(study, number + 1, next_start(start, updates_of(ordered)), key)


def averaging_weights(updates: Sequence[Update]) -> Floats:
    """What each update counts for. They are not scaled to a sum, since a round comes in parts."""
    return np.array([max(update.noisy_count, 1.0) for update in updates])


def next_start(start: Floats, updates: Iterable[Update]) -> Floats:
    """The start plus the updates' weighted mean change. It takes them a few at a time."""
    unread, step, total = iter(updates), np.zeros_like(start), 0.0
    while some := list(islice(unread, max(_AT_ONCE // len(start), 1))):
        weights = averaging_weights(some)
        changes = np.array([update.change for update in some], np.float64)
        (mean,) = (weights / weights.sum())[None] @ changes
        total += weights.sum()
        step += weights.sum() / total * (mean - step)
    return np.asarray(as_sent(start + step), np.float64)


def updates_of(releases: Iterable[Release]) -> Iterator[Update]:
    return (release.update for release in releases if release.update)


def unfinished(study: Study, releases: Iterable[Release]) -> int | None:
    """The latest round of training that the releases have, if it is not the last."""
    latest = max((one.round for one in releases if round_update(study, one)), default=None)
    return latest if latest and latest < study.model.training.rounds else None


def _check_round(study: Study, releases: Sequence[Release], number: int, start: Floats) -> None:
    due, seen, rounds = start_hash(start), set[str](), study.model.training.rounds
    for release in releases:
        subject = f"The release of {release.party!r}"
        if not (update := round_update(study, release)):
            raise InputError(
                f"{subject} is not a round of training. Leave it out here, and give it to `settle`."
            )
        if release.round == rounds:
            raise InputError(
                f"{subject} is of the last round, whose average would give everyone the full "
                "model. Settle the releases of all the rounds together."
            )
        if release.round != number:
            raise InputError(
                f"{subject} is of round {release.round}, and this is round {number}. Give one "
                "round's releases, and after round 1 the weights that it started from, with --from "
                "(previous= in Python)."
            )
        if (update.start, len(update.change)) != (due, len(start)):
            raise InputError(
                f"{subject} did not start from the shared weights of round {number}. Check --from, "
                "or leave that release out."
            )
        if release.party in seen:
            raise InputError(f"{release.party!r} has two releases in round {number}. Give one.")
        seen.add(release.party)

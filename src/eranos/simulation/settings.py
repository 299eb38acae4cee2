"""The settings of a simulation: every combination of the terms that were given as lists."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.mediator.admission import check_parties
from eranos.mediator.valuation import Rules
from eranos.privacy.accounting import Renyi
from eranos.records import validated
from eranos.simulation.behaviors import HONEST, Behavior
from eranos.simulation.parties import by_name, epsilon_by_party
from eranos.simulation.releases import check_call
from eranos.study.defaults import left_open
from eranos.study.model import Training
from eranos.study.rewards import UTILITIES, VALUATION_KEYS
from eranos.study.terms import Study

_MOST_SETTINGS = 1000
# A function of the user's own gets each release as it stands, unless a utility is named.
_PLAIN = {"utility": "surprise"}
# The keys of [model.training] that a setting can replace. Any other term is one of [rewards].
TRAINING = ("clip", "steps", "learning_rate", "rate", "rounds", "optimizer")
# A term, and the party that it is for. None is everyone.
_Key = tuple[str, str | None]


@dataclass(frozen=True, eq=False)
class Setting:
    """`labels` has the value of each swept term, under its column's name."""

    study: Study
    epsilons: Mapping[str, float | None]
    behaviors: Mapping[str, Behavior]
    rules: Rules
    labels: Mapping[str, float | str]

    @property
    def releasing(self) -> tuple[object, ...]:
        """Settings that agree in this make the same releases."""
        return *self.epsilons.values(), *self.behaviors.values(), self.training

    @property
    def training(self) -> Training:
        return self.study.model.training

    @property
    def tabling(self) -> tuple[object, ...]:
        """Settings that agree in this make the same table, which may leave a liar out."""
        lying = any(behavior != HONEST for behavior in self.behaviors.values())
        return *self.releasing, lying and self.study.rewards.corroborates


def settings_of(
    study: Study, names: Sequence[str], epsilon: Any, misbehave: Any, terms: Mapping[str, Any]
) -> list[Setting]:
    """`terms` are keys of [rewards] or among `TRAINING`, where None leaves the study's."""
    if not isinstance(misbehave, Mapping | None):
        raise InputError('Give misbehave as a dict by party, such as {"a": "flipped-labels"}.')
    given: dict[_Key, Any] = {("epsilon", name): e for name, e in by_name(epsilon).items()}
    given |= {("behavior", str(name)): kind for name, kind in (misbehave or {}).items()}
    given |= {(term, None): value for term, value in terms.items() if value is not None}
    if unknown := [name for term, name in given if term == "behavior" and name not in names]:
        raise InputError(
            f"A behavior is given for {quoted(unknown)}, but the parties are "
            f"{quoted(names, limit=20)}. Correct the name."
        )
    swept = {key: list(value) for key, value in given.items() if _is_list(value)}
    if not 1 <= (count := math.prod(map(len, swept.values()))) <= _MOST_SETTINGS:
        raise InputError(
            f"The lists make {count:,} settings, and a sweep takes 1 to {_MOST_SETTINGS:,}. "
            + ("Shorten them." if count else "Put a value in each.")
        )
    labeled = [_labeled(key, values, study) for key, values in swept.items()]

    def settings(terms: Study) -> list[Setting]:
        return [
            _setting(
                terms,
                names,
                given | {key: value for key, (_, value) in zip(swept, chosen, strict=True)},
                {column(key): label for key, (label, _) in zip(swept, chosen, strict=True)},
            )
            for chosen in product(*labeled)
        ]

    found = settings(study)
    # A sweep should change only what it names, so one default utility must suit every setting.
    mixed = ("utility", None) not in given and len({s.study.rewards.utility for s in found}) > 1
    return settings(_amended(study, _PLAIN)) if mixed else found


def column(key: _Key) -> str:
    """A party's row has its own epsilon and behavior, so a swept one says whose it is."""
    term, name = key
    return f"{term} of {name or 'all'}" if term in ("epsilon", "behavior") else term


def changes_releases(column: str) -> bool:
    return column in TRAINING or column.startswith(("epsilon of ", "behavior of "))


def has_renyi(epsilon: Any) -> bool:
    stated = (cost if _is_list(cost) else [cost] for cost in by_name(epsilon).values())
    return any(isinstance(cost, Renyi) for costs in stated for cost in costs)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or np.ndim(value) == 1  # type: ignore[arg-type]


def _labeled(key: _Key, values: Sequence[Any], study: Study) -> list[tuple[float | str, Any]]:
    term, _ = key

    def label(value: Any) -> float | str:
        if term == "behavior":
            return str(Behavior.of(value, study))
        if term == "epsilon":
            return epsilon_by_party(value, [""], study.privacy.delta)[""] or math.inf
        if callable(value):
            name = getattr(value, "__name__", "<")
            return f"own {term} {values.index(value) + 1}" if "<" in name else name
        return value if isinstance(value, int | float) else str(value)

    values = [_plain(value) for value in values]
    labels = [label(value) for value in values]
    if repeated := [one for place, one in enumerate(labels) if one in labels[:place]]:
        raise InputError(f"The {column(key)} lists {repeated[0]!r} twice. List each value once.")
    return list(zip(labels, values, strict=True))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _setting(
    study: Study, names: Sequence[str], chosen: Mapping[_Key, Any], labels: Mapping[str, Any]
) -> Setting:
    def of(wanted: str) -> dict[Any, Any]:
        return {name: value for (term, name), value in chosen.items() if term == wanted}

    terms = {t: _plain(v) for (t, _), v in chosen.items() if t not in ("epsilon", "behavior")}
    own: dict[str, Callable[..., Any]] = {
        term: terms.pop(term) for term in ("utility", "valuation") if callable(terms.get(term))
    }
    check_call(own.get("utility"), "utility", "evidence", "prior=")
    check_call(own.get("valuation"), "valuation", "game")
    if own and "utility" in left_open(study):
        terms = _PLAIN | terms
    amended = _amended(study, terms) if terms else study
    if "utility" in own and study.model.inference != "gaussian":
        raise InputError(
            'A utility of your own takes Gaussian evidence. Set inference = "gaussian".'
        )
    check_parties(amended, names)
    behaviors = {name: Behavior.of(kind, study) for name, kind in of("behavior").items()}
    return Setting(
        amended,
        epsilon_by_party(of("epsilon"), names, study.privacy.delta),
        dict.fromkeys(names, HONEST) | behaviors,
        Rules(own.get("utility"), own.get("valuation"), rough=True),
        labels,
    )


def _amended(study: Study, terms: Mapping[str, Any]) -> Study:
    whole = study.to_dict()
    if training := {key: value for key, value in terms.items() if key in TRAINING}:
        model = whole.get("model", {})
        whole["model"] = model | {"training": model.get("training", {}) | training}
    rewards = whole["rewards"] | {key: terms[key] for key in terms if key not in TRAINING}
    for key in _stranded(rewards):
        rewards.pop(key, None)
    if _is_conditional(rewards.get("utility")) and "given" not in rewards:
        raise InputError(
            f'The utility "{rewards["utility"]}" needs a given party. '
            "Name it in the study's [rewards]."
        )
    return validated(Study, whole | {"rewards": rewards}, "A setting", "Correct that option.")


def _stranded(rewards: Mapping[str, Any]) -> Iterator[str]:
    """Keys that belong to a valuation or a utility that is no longer chosen."""
    yield from (key for key, owner in VALUATION_KEYS.items() if rewards["valuation"] != owner)
    if not _is_conditional(rewards.get("utility")):
        yield "given"


def _is_conditional(utility: object) -> bool:
    """The name is not yet checked, and may be anything."""
    return any(utility == name and row.conditional for name, row in UTILITIES.items())

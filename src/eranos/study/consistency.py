"""Hold a study's sections against one another, and against its kind of model.

A fault is worded as the end of a sentence.
"""

from typing import TYPE_CHECKING

from eranos.display.text import quoted
from eranos.study.kinds import NETWORK, draw_size, is_network, kind_of
from eranos.study.limits import MOST_COEFFICIENTS, MOST_WEIGHTS, drawn_problem
from eranos.study.model import check_members
from eranos.study.rewards import CONTROLS, UTILITIES, check_among, either
from eranos.tables.header import name_key

if TYPE_CHECKING:
    from eranos.study.terms import Study

# Importance sampling fails in more dimensions than this, and NUTS takes hours.
_MOST_SAMPLED_COEFFICIENTS = 40


def check_study(study: "Study") -> None:
    seen: dict[str, str] = {}
    columns = (*study.target.columns, *study.features, study.privacy.unit)
    for name in filter(None, columns):
        if (key := name_key(name)) in seen:
            raise ValueError(
                f"uses one column twice, as {seen[key]!r} and {name!r}; the target, the "
                "features and the privacy unit must all differ"
            )
        seen[key] = name
    if study.features and study.target.type not in kind_of(study).regresses:
        raise ValueError(
            f'has features, but a target of type "{study.target.type}" takes none; remove '
            "them, or recode the target as binary or as a number"
        )
    _check_terms(study)
    _check_probes(study)
    _check_network(study)
    _check_size(study)
    _check_inference(study)
    check_members(study.members, study.network)
    check_among(study.rewards, study.members)


def sampling_obstacle(study: "Study") -> str | None:
    """Why the full and mcmc methods cannot take this study's model, as the end of a sentence."""
    kind = kind_of(study)
    if kind.has_weights or study.model.probes:
        return "is for a regression, and the study has a network or probes"
    if not study.features:
        return "is for a regression on features; without any, the default needs no sampler"
    if not kind.sampled:
        return f"has no sampler for a {kind.name} model"
    if study.size > (most := _MOST_SAMPLED_COEFFICIENTS):
        return f"takes at most {most} coefficients, and there are {study.size}"
    if kind.samples_variance and not study.model.noise_spread:
        return "learns the noise variance, and so needs a noise_spread above 0"
    return None


def training_obstacle(study: "Study") -> str | None:
    """Why DP-SGD cannot be used in this study, as the end of a sentence."""
    if kind_of(study).on_basis:
        return "does not train on a basis"
    if study.target.type not in NETWORK.regresses or not (study.features or study.model.module):
        return "needs features, and a target that is a number, binary or a class"
    if not kind_of(study).trains:
        return f"cannot train a model of the kind {study.kind!r}"
    if study.model.inference != "gaussian" or study.model.rounds == 2:
        return 'takes only inference = "gaussian", and no refining round'
    control = study.rewards.control
    return f'takes no control = "{control}"' if CONTROLS[control].refits else None


def _check_terms(study: "Study") -> None:
    seen = set()
    for basis in study.model.terms:
        if (key := (basis.type, frozenset(basis.columns))) in seen:
            raise ValueError(f"has the {basis.type} term in {quoted(basis.columns)} twice")
        seen.add(key)
        for name in basis.columns:
            if name not in study.features:
                raise ValueError(
                    f"has a term in {name!r}, which is not among its features "
                    f"({quoted(study.features)})"
                )
            bounds = study.features[name].range
            if basis.type == "time" and study.target.intervals < 2:
                raise ValueError(
                    f"has a time term in {name!r}, which needs a survival target whose breaks make "
                    "at least two intervals"
                )
            if basis.type not in ("interaction", "time") and not bounds:
                raise ValueError(f"has a {basis.type} term in {name!r}, which is not a number")
            if bounds and not all(bounds[0] <= k <= bounds[1] for k in basis.knots or ()):
                raise ValueError(
                    f"has a knot outside the range of {name!r}; both describe the value after "
                    "any transform"
                )


def _check_probes(study: "Study") -> None:
    if not (model := study.model).probes:
        return
    kind = kind_of(study)
    if not kind.takes_probes or study.target.type not in kind.regresses:
        raise ValueError("has probes, which need a regression or a basis, and no count target")
    if model.hidden or model.module:
        raise ValueError("has probes and a network; remove hidden and module")
    refitting = [name for name, row in CONTROLS.items() if row.refits]
    if model.inference != "gaussian" or model.rounds == 2 or study.rewards.control in refitting:
        raise ValueError(
            'has probes, which take inference = "gaussian", one round, and no control = '
            + either(refitting)
        )
    if kind.on_basis and study.rewards.publish:
        raise ValueError("has publish = true, and a basis has no table of coefficients")
    if study.exposed and not study.privacy.allow_non_private:
        raise ValueError(
            "has a basis that private rows may have shaped; set allow_non_private = true under "
            "[privacy], or say that the basis is public"
        )


def _check_network(study: "Study") -> None:
    model = study.model
    if model.module and (study.features or model.hidden or not model.public):
        raise ValueError(
            "has module = true, which needs public, the network's fingerprint, and takes no "
            "features or hidden layers"
        )
    if model.hidden and not study.features:
        raise ValueError("has hidden layers, and no features to feed them")
    if model.training.optimizer == "adam" and not (is_network(study) and study.format > 1):
        cause = "needs format = 2" if is_network(study) else "is for a network, not a regression"
        raise ValueError(f'has optimizer = "adam", which {cause}; remove it')
    if not kind_of(study).has_weights:
        return
    if study.rewards.publish:
        raise ValueError("has publish = true, and a network has no table of coefficients")
    if obstacle := training_obstacle(study):
        raise ValueError(f"has a model that only DP-SGD can fit, and DP-SGD {obstacle}")


def _check_size(study: "Study") -> None:
    size, network = draw_size(study), kind_of(study).has_weights
    most, noun = (MOST_WEIGHTS, "weights") if network else (MOST_COEFFICIENTS, "coefficients")
    if size > most:
        raise ValueError(
            f"has {size:,} {noun}, and the limit is {most:,}; use fewer features, levels or "
            + ("hidden units" if network else "terms")
        )
    if problem := drawn_problem(study.rewards.draws, size):
        raise ValueError(problem)


def _check_inference(study: "Study") -> None:
    model, rewards = study.model, study.rewards
    if model.rounds == 2 and not kind_of(study).scoring:
        raise ValueError(
            "has rounds = 2, which refines only a logistic, count or survival regression"
        )
    if model.inference == "gaussian":
        return
    obstacle = sampling_obstacle(study)
    if model.rounds == 2:
        obstacle = "takes one round"
    elif model.discount < 1:
        obstacle = "takes no discount"
    elif not UTILITIES[rewards.utility].sampled:
        sampled = either(name for name, row in UTILITIES.items() if row.sampled)
        obstacle = f"takes only utility = {sampled}"
    elif model.inference == "mcmc" and CONTROLS[rewards.control].refits:
        obstacle = f'would need hundreds of runs for control = "{rewards.control}"'
    if obstacle:
        raise ValueError(f'has inference = "{model.inference}", which {obstacle}')

"""What DP-SGD does with its steps. An optimizer sees only noised gradients, and so is free."""

from typing import TYPE_CHECKING, Literal

from eranos.study.kinds import is_network

if TYPE_CHECKING:
    from eranos.study.terms import Study

Optimizer = Literal["sgd", "adam"]
SGD_RATE = 0.3


def optimizer_of(study: "Study") -> Optimizer:
    """A learning rate that stands alone is one for SGD, as in version 0.1.0."""
    training = study.model.training
    left_open = study.format > 1 and is_network(study) and training.learning_rate is None
    return training.optimizer or ("adam" if left_open else "sgd")


def allows(study: "Study", optimizer: Optimizer, learning_rate: float) -> bool:
    """Whether training could have run so, in this study or in another of its encoding hash."""
    training = study.model.training
    if optimizer == "sgd":
        return training.optimizer != "adam" and learning_rate == sgd_rate(study)
    if training.optimizer == "adam":
        return training.learning_rate in (None, learning_rate)
    return is_network(study) and sgd_rate(study) == SGD_RATE


def adam_decays(steps: int) -> tuple[float, float]:
    """How much of its mean gradient, and of its mean square, Adam keeps at each of a round's steps.

    Momentum that outlasts a short round would count its first gradients often, and its last hardly.
    """
    return min(max(1 - 10 / steps, 0.0), 0.9), 0.999


def tally_steps(study: "Study", steps: int) -> int:
    """How many of the last round's `steps` count a classifier's outcomes, and do not train it."""
    if study.format == 1 or study.target.continuous or not is_network(study):
        return 0
    return min(study.model.training.steps // 25, steps // 2)


def sgd_rate(study: "Study") -> float:
    return study.model.training.learning_rate or SGD_RATE

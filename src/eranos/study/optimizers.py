"""Which optimizer DP-SGD uses. It acts only on noised gradients, so it costs no privacy."""

from typing import TYPE_CHECKING, Literal

from eranos.study.kinds import is_network

if TYPE_CHECKING:
    from eranos.study.terms import Study

Optimizer = Literal["sgd", "adam"]
SGD_RATE = 0.3
# How much of its mean gradient, and of its mean square, Adam keeps at each step.
ADAM_DECAYS = (0.9, 0.999)
_DEFAULT: Optimizer = "sgd"


def optimizer_of(study: "Study") -> Optimizer:
    """A learning rate that stands alone is one for SGD, as in version 0.1.0."""
    training = study.model.training
    left_open = study.format > 1 and is_network(study) and training.learning_rate is None
    return training.optimizer or (_DEFAULT if left_open else "sgd")


def allows(study: "Study", optimizer: Optimizer, learning_rate: float) -> bool:
    """Whether training could have run so, in this study or in another of its encoding hash."""
    training = study.model.training
    if optimizer == "sgd":
        return training.optimizer != "adam" and learning_rate == sgd_rate(study)
    if training.optimizer == "adam":
        return training.learning_rate in (None, learning_rate)
    return is_network(study) and sgd_rate(study) == SGD_RATE


def sgd_rate(study: "Study") -> float:
    return study.model.training.learning_rate or SGD_RATE

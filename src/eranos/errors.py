"""What eranos raises and warns."""

import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class BudgetError(InputError):
    """A release would take a ledger past its privacy budget."""


class MissingExtraError(InputError, ImportError):
    """A library is not installed here. That is never a fault of the files that were given."""


class EranosWarning(UserWarning):
    """The work goes on, but its result may not be what was meant."""


def warn(messages: Iterable[str]) -> None:
    """Warn the caller of the public function that calls this."""
    for message in messages:
        warnings.warn(message, EranosWarning, stacklevel=3)

"""What eranos raises and warns."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class BudgetError(InputError):
    """A release would take a ledger past its privacy budget."""


class EranosWarning(UserWarning):
    """The work goes on, but its result may not be what was meant."""

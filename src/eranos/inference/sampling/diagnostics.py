"""When a sampler's result cannot be trusted."""

from eranos.messages.statement import Diagnostics

# Below this many effective draws a value can be off by more than about 0.2 nats.
LEAST_EFFECTIVE_SIZE = 100
LARGEST_R_HAT = 1.01


def troubles(diagnostics: Diagnostics) -> list[str]:
    """Each reason not to trust a sampler's result.

    >>> troubles(Diagnostics(effective_size=900.0, r_hat=1.2, divergences=0))
    ['R-hat is 1.200, above 1.01']
    """
    size, r_hat = diagnostics.effective_size, diagnostics.r_hat or 1
    faults = {
        f"the effective sample size is {size:.0f}, under {LEAST_EFFECTIVE_SIZE}": (
            size < LEAST_EFFECTIVE_SIZE
        ),
        f"R-hat is {r_hat:.3f}, above {LARGEST_R_HAT}": r_hat > LARGEST_R_HAT,
        f"{diagnostics.divergences} of its steps diverged": bool(diagnostics.divergences),
    }
    return [text for text, found in faults.items() if found]

"""How large a study's collaboration, model and rewards may be."""

MOST_PARTIES = 10_000
MOST_COEFFICIENTS = 1000
MOST_WEIGHTS = 50_000
# Of a module of one's own. Two rows of so many fit in a release.
MOST_TRAINED = 14_000_000
MOST_DRAWN = 10**7


def network_draws(draws: int, weights: int) -> int:
    """A study does not know the size of a module, so its reward has as many `draws` as fit."""
    return min(draws, max(MOST_DRAWN // max(weights, 1), 2))


def drawn_problem(draws: int, size: int) -> str | None:
    """Why a reward would be too large, as the end of a sentence."""
    if draws * size <= MOST_DRAWN:
        return None
    return (
        f"asks for {draws:,} draws of {size:,} numbers, and the limit for a reward is "
        f"{MOST_DRAWN:,} numbers; set draws under [rewards] to {MOST_DRAWN // size:,} or fewer"
    )

"""A learned gate for each party, and the price at which it closes."""

from typing import Any

import numpy as np
from scipy.special import expit

from eranos.arguments import whole
from eranos.arrays import Bools, Floats, Rng
from eranos.display.progress import tracked
from eranos.errors import InputError
from eranos.games import Values
from eranos.games.semivalues import averaged
from eranos.vertical import model
from eranos.vertical.embedded import checked_embeddings
from eranos.vertical.results import column_values, deviations, group_means
from eranos.vertical.soundness import check_embeddings

_REPEATS, _PRICES, _BATCH = 4, 16, 64
# The step at the start, and how far a gate's logit may go, so that a closed gate is still tried.
_STEP, _FARTHEST = 0.6, 4.0


def gates(source: Any, *, steps: int = 100, rng: Rng = 0, progress: bool = False) -> Values:
    """The most that is worth paying for each party. This method is ours, and is not published.

    A gate lets a party's embedding through to the frozen top model with some probability, and
    otherwise its imputed vector. Gates learn by REINFORCE to lower the held-out loss plus a price
    for each open gate, at many prices. A party's value is the area under its gate as the price
    rises. Where contributions add up, that is its contribution. One model is valued, so the errors
    leave out its training seed. Not private.

    Args:
        source: What `split_learning` or `embeddings` returned.
        steps: How many steps the gates learn for. The work grows with these, and not with the
            number of coalitions.
        rng: A seed or a generator.
        progress: Whether to show a progress bar.

    >>> from eranos.vertical import embeddings
    >>> a, b = np.tile([-1.0, -1, 1, 1], 25), np.tile([-1.0, 1], 50)
    >>> source = embeddings({"a": a, "b": b}, 2 * a + b, top=lambda z: z @ [2, 1], task="number")
    >>> gates(source).values.round()
    array([4., 1.])
    """
    found, rng = checked_embeddings(source), np.random.default_rng(rng)
    if found.top is None:
        raise InputError("Gates need a top model. Give top=, or use embedding_values.")
    check_embeddings(found)
    top, scored, count = model.as_function(found.top, found.labels), found.scored, len(found.blocks)

    def losses(members: Bools, rows: Any) -> Floats:
        return model.losses(top(found.joined(members, rows)), found.labels.take(rows))

    ends = np.vstack([np.zeros(count), np.ones(count), np.eye(count), 1 - np.eye(count)]) > 0
    none, everyone, *others = (losses(members, scored).mean() for members in ends)
    alone, missed = none - np.array(others[:count]), np.array(others[count:]) - everyone
    highest = 1.2 * max(*alone, *missed, (none - everyone) / count, 1e-12)
    # Prices lie closer together near 0, and each repeat has its own.
    places = (np.arange(_PRICES) + rng.random((_REPEATS, _PRICES))) / _PRICES
    prices, widths = highest * places[..., None] ** 2, 2 * highest * places[..., None] / _PRICES
    logits, opened = np.zeros((2, _REPEATS, _PRICES, count))
    mean_square, steps = 0 * logits, whole(steps, "steps", 10**5)
    for step in tracked(range(steps), "Learning gates", progress=progress):
        probabilities = expit(logits)
        rows = rng.choice(scored, _REPEATS * _PRICES * _BATCH)
        first, second = (
            rng.random((2, _REPEATS, _PRICES, _BATCH, count)) < probabilities[:, :, None]
        )
        # Two draws on each row: the other one is the baseline, which removes the row's own loss.
        a, b = (losses(draw.reshape(-1, count), rows) for draw in (first, second))
        credits = (b - a).reshape(*first.shape[:3], 1) * (1.0 * first - second)
        gradient = credits.mean(axis=2) / (2 * probabilities * (1 - probabilities)) - prices
        mean_square += (gradient**2 - mean_square) / (step + 1)
        logits += _STEP * gradient / (np.sqrt(mean_square) + 1e-12 * highest)
        logits = logits.clip(-_FARTHEST, _FARTHEST)
        if step >= steps // 2:
            opened += (logits > 0) / (steps - steps // 2)
    values = averaged(list(found.blocks), (opened * widths).sum(axis=1), len(ends))
    # A gate closes at what its party adds to those whose gates are still open, the dearer ones.
    dearer = values.values > values.values[:, None]
    pairs = zip(dearer, dearer | np.eye(count, dtype=bool), strict=True)
    added = np.array(
        [losses(without, scored) - losses(beside, scored) for without, beside in pairs]
    )
    return column_values(
        values, "gates (our method)", unit=model.unit_of(found.labels), alone=alone,
        total=float(none - everyone), rows=deviations(group_means(added).T),
        **found.described(len(scored)),
    )  # fmt: skip

import itertools

import mpmath
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

from eranos import InputError
from eranos.privacy.accounting import Event, composed_epsilon, noise_multiplier, remaining_epsilon


def true_delta(epsilon, multiplier):
    with mpmath.workdps(80):
        half, drift = 1 / (2 * mpmath.mpf(multiplier)), mpmath.mpf(epsilon) * multiplier
        return mpmath.ncdf(half - drift) - mpmath.exp(epsilon) * mpmath.ncdf(-half - drift)


@pytest.mark.parametrize(
    ("epsilon", "delta", "expected"),
    [
        (0.1, 1e-5, 30.749566132),
        (0.5, 1e-5, 7.031826676),
        (1, 1e-5, 3.730631635),
        (1, 1e-6, 4.224678889),
        (2, 1e-5, 1.993812446),
        (8, 1e-5, 0.600229072),
        (10, 1e-9, 0.650246919),
        (50, 1e-5, 0.149760608),
    ],
)
def test_known_multipliers(epsilon, delta, expected):
    assert noise_multiplier(epsilon, delta) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("epsilon", "delta"),
    list(itertools.product([1e-6, 1e-3, 0.3, 1, 7, 300, 1e6], [1e-30, 1e-12, 1e-5, 1e-2])),
)
def test_noise_is_enough_and_barely_more(epsilon, delta):
    multiplier = noise_multiplier(epsilon, delta)
    assert true_delta(epsilon, multiplier) <= delta < true_delta(epsilon, multiplier * (1 - 1e-5))
    reported = composed_epsilon([Event(multiplier)], delta)
    assert reported <= epsilon
    assert true_delta(reported, multiplier) <= delta


@pytest.mark.parametrize("multipliers", [[3.7306316] * 3, [0.9], [1.5, 30, 6], [12.0] * 10])
def test_composition_lies_between_a_second_accountants_bounds(multipliers):
    def reference(pessimistic):
        total = pld.identity(1e-3, pessimistic_estimate=pessimistic)
        for multiplier in multipliers:
            one = pld.from_gaussian_mechanism(
                multiplier,
                pessimistic_estimate=pessimistic,
                value_discretization_interval=1e-3,
                use_connect_dots=pessimistic,
            )
            total = total.compose(one)
        return total.get_epsilon_for_delta(1e-5)

    ours = composed_epsilon(map(Event, multipliers), 1e-5)
    assert reference(pessimistic=False) <= ours <= reference(pessimistic=True) + 1e-6


@pytest.mark.parametrize(
    "event",
    [Event(1, kind="laplace"), Event(1, neighbors="replace"), Event(-1), Event(float("nan"))],
)
def test_unknown_events_and_mixed_relations_are_errors(event):
    with pytest.raises(InputError, match="Cannot account"):
        composed_epsilon([Event(2.0), event], 1e-5)


def test_the_remaining_epsilon_just_fits():
    spent = [Event(noise_multiplier(1, 1e-5))]
    left = remaining_epsilon(spent, 2, 1e-5)
    after = [
        composed_epsilon([*spent, Event(noise_multiplier(e, 1e-5))], 1e-5)
        for e in (left, left + 0.002)
    ]
    assert after[0] <= 2 < after[1]

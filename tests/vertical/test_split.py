import numpy as np
import pytest
import torch
from torch import nn

from eranos import InputError, vertical
from vertical.parties import PARTIES, X, Y


def test_training_is_seeded_and_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    first, second = (vertical.split_learning(PARTIES, Y, epochs=2, rng=3) for _ in range(2))
    assert first.loss == second.loss
    assert torch.equal(state, torch.get_rng_state())


def test_modules_of_ones_own_and_a_number_label():
    y = 1000 + 300 * X.a + 30 * np.random.default_rng(1).normal(size=900)
    bottom, top = nn.Linear(2, 3), nn.LazyLinear(1)
    before = bottom.weight.clone()
    model = vertical.split_learning(PARTIES, y, bottoms={"shop": bottom}, top=top, dropout=0)
    assert model.loss < 1.5 * 30**2
    assert torch.equal(before, bottom.weight)
    assert vertical.embedding_values(model, refit=True).shares[0] > 0.95
    with pytest.raises(InputError, match="'phone' fails on 3 inputs"):
        vertical.split_learning(PARTIES, y, bottoms={"phone": bottom})


def test_one_mistyped_cell_does_not_cost_a_party_its_value():
    shop = PARTIES["shop"].copy()
    shop.loc[:4, "a"] = 9123
    clean, mistyped = (
        vertical.embedding_values(vertical.split_learning(PARTIES | {"shop": one}, Y))["shop"]
        for one in (PARTIES["shop"], shop)
    )
    assert mistyped > 0.7 * clean

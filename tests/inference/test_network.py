"""A network with a frozen base and named inputs."""

import json

import numpy as np
import pytest
import torch

import eranos
from eranos import InputError
from eranos.inference.gradients import load_weights, working_copy
from eranos.inference.inputs import like
from eranos.messages.release import Update, start_hash
from eranos.records import digest
from pretrained import WIDTH, lora, sentences


@pytest.fixture(scope="module")
def network():
    return eranos.Network(lora(), sentences(20)[0])


def same(first, second):
    return all(torch.equal(one, second.tensors[name]) for name, one in first.tensors.items())


def test_outputs_are_the_modules_own(network):
    inputs, module = sentences(300, 1)[0], lora().eval()
    weights = network._start + np.random.default_rng(0).normal(0, 0.1, len(network._start))
    load_weights(module, weights)
    found = network._outputs(weights, network._like_probes(inputs))
    assert found == pytest.approx(module(**inputs).logits.detach().numpy(), abs=1e-5)
    assert network._outputs(weights, network._probes[:0]).shape == (0, 3)
    assert np.abs(network._outputs(weights) - network._outputs(network._start)).max() > 0.1


def test_a_working_copy_shares_the_frozen_base_alone(network):
    pairs = zip(
        network._module.parameters(), working_copy(network._module).parameters(), strict=True
    )
    shared = [one for one, other in pairs if one.data_ptr() == other.data_ptr()]
    assert [(one.shape, one.requires_grad) for one in shared] == [((200, 32), False)]


def test_a_saved_network_keeps_its_named_probes(network, tmp_path):
    network.save(tmp_path / "network")
    assert eranos.Network.load(tmp_path / "network", lora()).fingerprint == network.fingerprint
    assert eranos.Network(lora(), sentences(20, 1)[0]).fingerprint != network.fingerprint


@pytest.mark.parametrize("left", [False, True])
def test_how_a_row_was_padded_does_not_matter(network, left):
    inputs = sentences(9, 1, width=7)[0]
    lengths = inputs["attention_mask"].sum(1).tolist()
    rows = {k: [r[:n].tolist() for r, n in zip(v, lengths, strict=True)] for k, v in inputs.items()}

    def padded(width, side, fill):
        def row(one, fill):
            return [fill] * (width - len(one)) + one if side else one + [fill] * (width - len(one))

        fills = {"input_ids": fill, "attention_mask": 0}
        return {k: torch.tensor([row(one, fills[k]) for one in v]) for k, v in rows.items()}

    probes = eranos.Network(lora(), {k: v.repeat(2, 1) for k, v in padded(WIDTH, left, 3).items()})
    forms = [rows, *(padded(width, side, 9) for width in (7, WIDTH, 20) for side in (False, True))]
    for form in forms:
        assert same(like(form | {"text": ["a"] * 9}, probes._probes), probes._probes[:9])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (sentences(40, width=20)[0], "max_length=12"),
        ({"input_ids": torch.ones(3, WIDTH)}, "keys, attention_mask, input_ids"),
        (torch.ones(3, WIDTH), "must be a dict"),
        (sentences(3)[0] | {"input_ids": torch.ones(2, WIDTH)}, "differ in length"),
        (sentences(3)[0] | {"input_ids": ["a", "b", "c"]}, "not one array"),
    ],
)
def test_inputs_unlike_the_probes(network, inputs, message):
    with pytest.raises(InputError, match=message):
        network._like_probes(inputs)


@pytest.mark.parametrize(("kind", "form"), [(np.float32, dict), (np.float64, list)])
def test_a_path_is_written_again_as_it_was_read(kind, form):
    keys = {"multiplier": 1.0, "steps": 1, "count_multiplier": 1.0, "start": "0" * 64}
    keys |= {"counted": True, "noisy_count": 9.0, "divisor": 1.0}
    path = np.random.default_rng(0).normal(size=(2, 5)).astype(kind)
    text = Update(**keys, path=path).model_dump_json()
    again = Update(**json.loads(text))
    assert (again.model_dump_json(), type(json.loads(text)["path"])) == (text, form)
    assert np.array_equal(again.path, path)
    for bad in (np.nan, 1e19, -1e19):
        with pytest.raises(ValueError, match="must be"):
            Update(**keys, path=np.full((2, 5), bad, kind))


def test_a_start_is_hashed_as_it_was_stored():
    weights = np.random.default_rng(0).normal(size=50_001)
    assert start_hash(weights[1:]) == digest(weights[1:].tolist())
    assert start_hash(weights) != start_hash(np.append(weights[:-1], 0))

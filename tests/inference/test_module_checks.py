"""A refused layer's message names what works, and what it names is accepted."""

import pytest
import torch
from opacus import layers
from opacus.layers import dp_rnn
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import eranos
from eranos import InputError
from pretrained import lora, sentences

SERIES = torch.randn(12, 4, 6, generator=torch.Generator().manual_seed(0))
TOKENS = torch.arange(48).view(12, 4) % 7


class Around(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call, self.head = layer, call, nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.call(self.layer, x))


def last(layer, x):
    return layer(x)[0][:, -1]


def attended(layer, x):
    return layer(x, x, x)[0].mean(dim=1)


def pooled(layer, x):
    found = layer(x)
    return found[:, 0] if found.ndim == 3 else found


def stepped(layer, x):
    state = None
    for step in x.unbind(1):
        state = layer(step, state)
    return state[0] if isinstance(state, tuple) else state


def frozen(layer):
    return layer.requires_grad_(False)


def first(kind, *sizes, **options):
    return kind(*sizes, batch_first=True, **options)


CASES = {
    "DPGRU with batch_first": (first(nn.GRU, 6, 6), first(layers.DPGRU, 6, 6), last),
    "DPLSTM with batch_first": (
        first(nn.LSTM, 6, 6), first(layers.DPLSTM, 6, 6, 2, dropout=0.5), last,
    ),
    "DPRNN with batch_first": (first(nn.RNN, 6, 6), first(layers.DPRNN, 6, 6), last),
    "DPGRU .* or freeze it": (first(nn.GRU, 6, 6), frozen(first(nn.GRU, 6, 6)), last),
    "set batch_first=True": (layers.DPGRU(6, 6), first(layers.DPGRU, 6, 6), last),
    "DPGRUCell": (nn.GRUCell(6, 6), dp_rnn.DPGRUCell(6, 6, True), stepped),
    "DPLSTMCell": (nn.LSTMCell(6, 6), dp_rnn.DPLSTMCell(6, 6, True), stepped),
    "DPRNNCell": (nn.RNNCell(6, 6), dp_rnn.DPRNNCell(6, 6, True), stepped),
    "DPMultiheadAttention with batch_first": (
        first(nn.MultiheadAttention, 6, 2), first(layers.DPMultiheadAttention, 6, 2, 0.1), attended,
    ),
    "DPMultiheadAttention .* or freeze it": (
        first(nn.MultiheadAttention, 6, 2), frozen(first(nn.MultiheadAttention, 6, 2)), attended,
    ),
    "DPMultiheadAttention at 'layer', set batch_first": (
        layers.DPMultiheadAttention(6, 2), first(layers.DPMultiheadAttention, 6, 2), attended,
    ),
    "BatchNorm1d at 'layer', use .*GroupNorm": (nn.BatchNorm1d(4), nn.GroupNorm(2, 4), pooled),
    "GroupNorm, or freeze it": (nn.BatchNorm1d(4), frozen(nn.BatchNorm1d(4)), pooled),
    r"GroupNorm\.$": (
        frozen(nn.BatchNorm1d(4, track_running_stats=False)), nn.GroupNorm(2, 4), pooled,
    ),
    "track_running_stats=False": (
        nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        nn.InstanceNorm1d(4, affine=True), pooled,
    ),
    "ReflectionPad": (
        nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Sequential(nn.ReflectionPad1d(1), nn.Conv1d(4, 4, 3)), pooled,
    ),
    "freeze it, since it keeps buffers": (
        nn.utils.spectral_norm(frozen(nn.Linear(6, 6))).requires_grad_(),
        frozen(nn.utils.spectral_norm(frozen(nn.Linear(6, 6)))), pooled,
    ),
    "torch.nn.Embedding, and then": (nn.EmbeddingBag(7, 6), nn.Embedding(7, 6), pooled),
    "remove max_norm": (nn.Embedding(7, 6, max_norm=9.0), nn.Embedding(7, 6), pooled),
}  # fmt: skip


@pytest.mark.parametrize("remedy", CASES)
def test_what_a_message_names_is_accepted(remedy):
    refused, accepted, call = CASES[remedy]
    probes = TOKENS if isinstance(accepted, nn.Embedding) else SERIES
    with pytest.raises(InputError, match=remedy):
        eranos.Network(Around(refused, call), probes)
    assert len(eranos.Network(Around(accepted, call), probes).fingerprint) == 64


def test_attention_can_be_replaced_inside_torchs_transformer():
    layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
    with pytest.raises(InputError, match="'layer.self_attn', use opacus.layers.DPMultiheadAtt"):
        eranos.Network(Around(layer, pooled), SERIES)
    layer.self_attn = first(layers.DPMultiheadAttention, 6, 2)
    network = eranos.Network(Around(layer, pooled), SERIES)
    assert network._outputs(network._start).shape == (12, 2)


def test_each_kind_of_layer_has_its_sentence():
    norms = nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4), first(nn.GRU, 6, 6))
    with pytest.raises(InputError, match="'layer.0' and 1 more, use .* For GRU at 'layer.2', use"):
        eranos.Network(Around(norms, last), SERIES)


def test_trained_positions_are_named():
    module = lora()
    module.base_model.model.bert.embeddings.requires_grad_()
    with pytest.raises(InputError, match="at '.*position_embeddings.weight'. Freeze"):
        eranos.Network(module, sentences(10)[0])
    module.base_model.model.bert.embeddings.position_embeddings.requires_grad_(False)
    assert len(eranos.Network(module, sentences(10)[0])._start) > 200 * 32


def test_a_fault_behind_a_matrix_of_zeros_is_found():
    def adapted(layer, x):
        return x[:, 0] + layer[1](layer[0](x[:, 0] - x[:, 0].mean(dim=0) / 2))

    adapter = nn.Sequential(nn.Linear(6, 2, bias=False), nn.Linear(2, 6, bias=False))
    nn.init.zeros_(adapter[1].weight)
    with pytest.raises(InputError, match="depends on the other rows"):
        eranos.Network(Around(adapter, adapted), SERIES)


def test_packing_that_sorts_the_rows_is_refused_though_the_probes_have_one_length():
    def lengths(x):
        return x.any(dim=2).sum(dim=1)

    def packed(layer, x):
        rows = pack_padded_sequence(x, lengths(x), batch_first=True, enforce_sorted=False)
        return layer(rows)[1][-1]

    def padded(layer, x):
        return layer(x)[0][torch.arange(len(x)), lengths(x) - 1]

    with pytest.raises(InputError, match="packing sorts the rows at 'layer'.* the padded rows"):
        eranos.Network(Around(first(layers.DPGRU, 6, 6), packed), SERIES)
    eranos.Network(Around(first(layers.DPGRU, 6, 6), padded), SERIES)
    eranos.Network(Around(frozen(first(layers.DPGRU, 6, 6)), packed), SERIES)


def test_sorting_is_found_though_the_first_probe_stays_first():
    def by_length(layer, x):
        order = (x > 0).sum(dim=1).argsort(descending=True, stable=True)
        return layer(x[order]).mean(dim=1)[order.argsort()]

    padded = TOKENS * (torch.arange(4) < 3)
    probes = torch.cat([TOKENS[:1] + 1, padded])
    with pytest.raises(InputError, match="other rows at 'layer.weight'.* in their order"):
        eranos.Network(Around(nn.Embedding(8, 6), by_length), probes)

import math

import pytest
import torch
from torch.nn import functional as F
from torch.profiler import profile

from distmvs.kernels.device import CpuDevice
from distmvs.models.layers.precision import mixed_precision
from distmvs.models.transmvsnet.deformable import DeformableConv
from distmvs.models.transmvsnet.network import TransMVSNet
from distmvs.models.transmvsnet.transformer import MatchingTransformer, linear_attention, position_codes


def build(preset="paper"):
    return TransMVSNet(TransMVSNet.presets[preset]).eval()


def test_the_paper_preset_has_the_published_size():
    assert sum(parameter.numel() for parameter in build().parameters()) == pytest.approx(1.15e6, rel=0.005)


@torch.no_grad()
def test_sources_follow_the_reference_and_never_the_other_way(batch):
    network = build()
    reference, sources = network.batch_features(batch)
    other = network.features(torch.rand_like(batch.reference))
    usual = network.matching_features(reference, sources)
    assert all(map(torch.equal, usual[0], network.matching_features(reference, [other, sources[1]])[0]))
    for before, after in zip(usual[1:], network.matching_features(other, sources)[1:], strict=True):
        assert not any(map(torch.equal, before, after))


def test_linear_attention_equals_the_explicit_form():
    queries, keys, values = torch.randn(2, 30, 32), *torch.randn(2, 2, 50, 32)
    q, k, v = (part.unflatten(2, (8, 4)).transpose(1, 2) for part in (queries, keys, values))
    scores = (F.elu(q) + 1) @ (F.elu(k) + 1).mT
    expected = (scores / scores.sum(3, keepdim=True) @ v).transpose(1, 2).flatten(2)
    torch.testing.assert_close(linear_attention(queries, keys, values, heads=8), expected)


def test_attention_allocates_nothing_larger_than_its_tokens():
    tokens = torch.randn(1, 2000, 32)
    with profile(profile_memory=True) as record:
        linear_attention(tokens, tokens, tokens, heads=8)
    assert 0 < max(event.self_cpu_memory_usage for event in record.events()) <= tokens.nbytes


@torch.no_grad()
def test_one_corner_reaches_the_opposite_one():
    transformer, features = MatchingTransformer(32, 8, rounds=1, positions=True), torch.randn(1, 32, 20, 20)
    edited = features.clone()
    edited[..., :4, :4] += 3
    before, after = (transformer(view, [])[0][..., -1, -1] for view in (features, edited))
    assert (before - after).abs().max() > 1e-3


def test_position_codes_count_from_one():
    rate = 10000 ** (-1 / 8)
    expected = [math.sin(5 * rate), math.cos(5 * rate), math.sin(3 * rate), math.cos(3 * rate)]
    assert position_codes(32, 4, 6, torch.device("cpu"))[4:8, 2, 4].tolist() == pytest.approx(expected, abs=1e-6)


@torch.no_grad()
def test_a_fresh_deformable_convolution_is_a_plain_one_at_half_weight():
    layer, features = DeformableConv(5, 7), torch.randn(2, 5, 9, 11)
    torch.testing.assert_close(layer(features), F.conv2d(features, layer.weight / 2, layer.bias, padding=1))


@torch.no_grad()
def test_deformable_offsets_are_rows_then_columns():
    layer, features = DeformableConv(5, 7), torch.randn(1, 5, 12, 14)
    plain = layer(features)
    layer.steering.bias[:18] = torch.tensor([1.0, 2]).repeat(9)
    torch.testing.assert_close(layer(features)[..., :-1, :-2], plain[..., 1:, 2:])


@torch.no_grad()
def test_each_stage_picks_one_of_its_published_hypotheses(batch):
    network, shapes = build(), []
    for stage in network.stages:
        stage.unet.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[1:]))
    _, results = network.cascade(*network.batch_features(batch), batch.rig)
    assert shapes == [(1, 48, 6, 8), (1, 32, 12, 16), (1, 8, 24, 32)]
    for result in results:
        torch.testing.assert_close(result.index, result.first + result.spacing * result.logits.argmax(1))
    spans = [(result.logits.shape[1] - 1) * result.spacing / 47 * 192 for result in results]
    assert spans == pytest.approx([192, 32, 4])


def test_the_last_stage_trains_the_transformer_but_no_earlier_stage(batch):
    network = build().train()
    network.loss(batch, step=0, progress=0)["stage 3"].backward()
    assert all(layer.query.weight.grad.any() for layer in (*network.transformer.within, *network.transformer.across))
    assert all(parameter.grad is None for parameter in network.stages[:2].parameters())


@pytest.mark.parametrize("preset", ["shipped", "paper"])
def test_every_parameter_gets_a_sane_gradient(make_batch, preset):
    network = build(preset).train()
    with mixed_precision("cpu"):
        network.loss(make_batch(48, 32), step=0, progress=0)["loss"].backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.abs().max() < 1e3] == []


@pytest.mark.parametrize("preset", ["shipped", "paper"])
@pytest.mark.parametrize("order", [[1, 0], [0, 1, 0, 1]])
@torch.no_grad()
def test_reordering_or_doubling_the_sources_leaves_the_volume(batch, preset, order):
    network = build(preset)
    reference, *sources = (view[0] for view in network.matching_features(*network.batch_features(batch)))
    planes, warps = torch.linspace(1, 0.4, 9).view(1, 9, 1, 1), batch.rig.warps(4)

    def merged(order):
        maps = [reference, *(sources[s] for s in order)]
        return network.stages[0].merge(maps, warps[:, order], planes, [], CpuDevice())[0]

    assert merged([0, 1]).std() > 0.01
    torch.testing.assert_close(merged(order), merged([0, 1]), atol=1e-3, rtol=1e-3)

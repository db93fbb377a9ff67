from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from distmvs.cache import ByteCache
from distmvs.config import Config
from distmvs.errors import InputError
from distmvs.geometry import Window
from distmvs.kernels.device import CpuDevice
from distmvs.location import Location
from distmvs.models.layers.hypotheses import Ladder
from distmvs.models.layers.precision import mixed_precision
from distmvs.models.network import Prediction
from distmvs.models.pointmvsnet import SPEC, Settings
from distmvs.models.pointmvsnet import network as network_module
from distmvs.models.pointmvsnet.flow import Field, trial_points
from distmvs.models.pointmvsnet.network import PointMVSNet
from distmvs.models.registry import model_settings, model_spec
from distmvs.models.weights import load_network, save_network

DEVICE = CpuDevice()


def build(preset="paper"):
    return PointMVSNet(PointMVSNet.presets[preset]).eval()


@pytest.fixture(scope="module")
def trained():
    return load_network(PointMVSNet, Location.of(SPEC.shipped_weights))


@torch.no_grad()
def depths(network, batch, start=None, **settings):
    reference, sources = network.batch_features(batch)
    maps = network.estimates([reference, *sources], batch.rig, Settings(**settings), DEVICE, start)
    return [each.depth for each in maps]


def settings_of(**values):
    return model_settings(Config(models={"pointmvsnet": values}), "pointmvsnet")


def estimate(problem, **values):
    return SPEC.load(settings_of(**values), DEVICE, ByteCache(64 << 20)).estimate(*problem)


def test_the_paper_preset_has_the_published_size():
    assert sum(parameter.numel() for parameter in build().parameters()) == pytest.approx(0.70e6, rel=0.005)


def test_maps_grow_as_published_and_more_iterations_need_no_more_parameters(batch):
    assert [depth.shape[1:] for depth in depths(build(), batch)] == [(3, 4), (3, 4), (6, 8), (12, 16)]
    assert [depth.shape[2] for depth in depths(build(), batch, iterations=5, subgrids=True)] == [4, 4, 8, 16, 16, 16]


@pytest.mark.parametrize(("sharpness", "least", "most"), [(1e5, 1.9, 2.001), (0, 0, 0.001)])
def test_a_point_moves_two_steps_at_most_and_not_at_all_on_equal_scores(batch, sharpness, least, most):
    network = build()
    network.flow.cost.weight.data *= sharpness
    spacing, maps = (batch.rig.far - batch.rig.near) / 95, depths(network, batch)
    for (before, after), step in zip(pairwise(maps), (1, 0.75, 0.15), strict=True):
        factor = after.shape[1] // before.shape[1]
        moved = after - before.repeat_interleave(factor, 1).repeat_interleave(factor, 2)
        assert least <= moved.abs().max() / (step * spacing) <= most


@pytest.fixture
def field(batch):
    maps, frame = list(torch.randn(3, 1, 8, 24, 32)), (torch.zeros(1, 3), torch.ones(1))
    ladder = Ladder.of(batch.rig, PointMVSNet.presets["paper"].planes, 1)
    return Field(maps, batch.rig.warps(), batch.rig.rays(24, 32), ladder, 2.0, frame)


def test_all_trials_project_onto_their_own_pixel(batch, field):
    points, _ = build().flow._metric(trial_points(20 + 50 * torch.rand(1, 6, 9), 2.0), field, Window(4, 3, 9, 6))
    pixels = (points / points[..., 2:] @ batch.rig.intrinsics[0].T)[0, ..., :2]
    expected = torch.stack(torch.meshgrid(torch.arange(4.5, 13), torch.arange(3.5, 9), indexing="xy"), -1)
    torch.testing.assert_close(pixels, expected.expand(5, -1, -1, -1))
    assert (points[..., 2].diff(dim=1) > 0).all()


def test_features_are_fetched_where_the_points_now_are_in_any_order_of_sources(field):
    flow, whole = build().flow, Window(0, 0, 32, 24)
    here, further = (flow.fetch(trial_points(torch.full((1, 24, 32), i), 2.0), field, whole) for i in (40.0, 42.0))
    assert not torch.allclose(here, further, atol=0.01)
    torch.testing.assert_close(here[:, 1:], further[:, :-1])
    swapped = replace(field, maps=[field.maps[i] for i in (0, 2, 1)], warps=field.warps.flip(1))
    torch.testing.assert_close(flow.fetch(trial_points(torch.full((1, 24, 32), 40.0), 2.0), swapped, whole), here)


def test_the_warm_up_trains_only_the_coarse_stage(batch):
    network = build().train()
    network.loss(batch, step=0, progress=0.1)["loss"].backward()
    for name, parameter in network.named_parameters():
        assert (parameter.grad is None) == ("flow" in name), name


@pytest.mark.parametrize("preset", ["shipped", "paper"])
def test_every_parameter_then_gets_a_sane_gradient(make_batch, preset):
    network = build(preset).train()
    with mixed_precision("cpu"):
        network.loss(make_batch(80, 64), step=0, progress=0.5)["loss"].backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.abs().max() < 1e3] == []


def mean_error(depth, batch):
    found = torch.nn.functional.interpolate(depth[None], batch.depth.shape[1:], mode="nearest-exact")[0]
    return (1 / found - 1 / batch.depth)[batch.depth > 0].abs().mean()


def test_each_iteration_lowers_the_mean_error(trained, make_batch):
    batch = make_batch(192, 144)
    errors = [mean_error(depth, batch) for depth in depths(trained, batch)]
    assert all(after < before for before, after in pairwise(errors)), errors


def test_flow_mends_a_perturbed_map_and_keeps_its_holes(trained, make_batch):
    batch = make_batch(192, 144)
    noise = torch.randn_like(batch.depth) / batch.rig.disparity_rates().mean()
    start = torch.where(batch.depth > 0, 1 / (1 / batch.depth + 0.7 * noise), 0)
    start[:, :5, :5] = 0
    _, mended = depths(trained, batch, Prediction(start, torch.ones_like(start)))
    assert torch.equal(mended > 0, start > 0)
    batch = replace(batch, depth=batch.depth * (start > 0))
    assert mean_error(mended, batch) < 0.85 * mean_error(start, batch)


def test_tiles_do_not_show(trained, make_batch, monkeypatch):
    batch = make_batch(96, 72)
    whole = depths(trained, batch)[-1]
    monkeypatch.setattr(network_module, "_TILE", 32)
    assert torch.isclose(depths(trained, batch)[-1], whole, rtol=1e-4).float().mean() > 0.995


def test_a_region_gets_the_fine_iterations_and_the_rest_does_not(problem):
    full, none = estimate(problem, bfloat16=False), estimate(problem, bfloat16=False, box=[1e4] * 3 + [2e4] * 3)
    part = estimate(problem, bfloat16=False, region=[0.5, 0.25, 0.75, 0.5])
    inside, outside = np.s_[36:72, 96:144], np.s_[:, :70]
    assert np.isclose(part.depth[inside], full.depth[inside], rtol=1e-4).mean() > 0.995
    assert np.isclose(none.depth[inside], full.depth[inside], rtol=1e-4).mean() < 0.5
    np.testing.assert_array_equal(part.depth[outside], none.depth[outside])


def test_a_box_in_the_scene_picks_the_region(problem, views):
    truth = views[0].truth
    centre = truth.camera.unproject(np.array([140.5, 60.5]), truth.depth[60, 140])
    reach = 12 * truth.depth[60, 140] / truth.camera.focal
    part, none = estimate(problem, box=[*centre - reach, *centre + reach]), estimate(problem, box=[1e4] * 3 + [2e4] * 3)
    changed = part.depth != none.depth
    assert changed[55:65, 135:145].mean() > 0.9
    assert changed.mean() < 0.2


def test_flow_improves_the_depth_of_another_model(problem, views):
    def share_right(found):
        truth = views[0].truth.depth
        return np.mean(np.abs(found.depth - truth)[truth > 0] < 0.01 * truth[truth > 0])

    small = {"scale": 0.5}
    other = model_spec("transmvsnet")
    first = other.load(other.settings(**small), DEVICE, ByteCache(0)).estimate(*problem)
    unmoved = estimate(problem, start_from="transmvsnet", start_settings=small, iterations=0)
    np.testing.assert_allclose(unmoved.depth, first.depth, rtol=1e-6)
    enlarged = replace(first, depth=first.depth.repeat(2, 0).repeat(2, 1))
    assert share_right(estimate(problem, start_from="transmvsnet", start_settings=small)) > share_right(enlarged) + 0.02


def test_the_other_models_weights_are_part_of_the_digest(tmp_path):
    kind = model_spec("transmvsnet").network_class()
    save_network(kind(kind.presets["shipped"]), Location.of(tmp_path / "new.safetensors"), {})
    choices = [{}, {"weights": str(tmp_path / "new.safetensors")}]
    assert len({SPEC.weights_digest(settings_of(start_from="transmvsnet", start_settings=c)) for c in choices}) == 2


def test_batch_statistics_change_the_map_and_leave_no_trace(problem, tmp_path):
    save_network(build(), Location.of(tmp_path / "paper.safetensors"), {})
    paper = {"weights": str(tmp_path / "paper.safetensors"), "scale": 0.4}
    model = SPEC.load(settings_of(**paper, batch_statistics=True), DEVICE, ByteCache(0))
    first, second = model.estimate(*problem), model.estimate(*problem)
    np.testing.assert_array_equal(first.depth, second.depth)
    assert not np.allclose(first.depth, estimate(problem, **paper).depth, rtol=1e-3)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"region": [0.5, 0, 0.4, 1]}, "left < right"),
        ({"region": [0, 0, 640, 480]}, "<= 1"),
        ({"box": [0, 0, 0, 1, 1, 0]}, "least"),
        ({"region": [0, 0, 1, 1], "box": [0, 0, 0, 1, 1, 1]}, "not both"),
        ({"start_from": "pointmvsnet"}, "photometric"),
        ({"start_settings": {"scale": 1}}, "needs start_from"),
        ({"start_from": "transmvsnet", "start_settings": {"scal": 1}}, "scal"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        settings_of(**values)

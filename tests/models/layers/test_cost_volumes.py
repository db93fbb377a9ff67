"""The fused kernels against the differentiable path, and that path against known geometry."""

import numpy as np
import pytest
import torch

from distmvs.geometry import DepthRange
from distmvs.kernels.device import CpuDevice
from distmvs.models.layers import cost_volume
from distmvs.models.layers.depth_maps import normals_from_depth, subsample
from distmvs.models.layers.precision import mixed_precision
from distmvs.models.layers.rig import Rig
from distmvs.models.layers.warping import project
from distmvs.synthetic.groups import random_group

# Between them, these warps leave the source on every side and pass behind it.
WARPS = torch.tensor(
    [[[1.3, 0.1, -9, 14], [0.05, 1.2, -3, 2], [0, 0.001, 1, 0.1]], [[1, 0, 1, 3], [0, 1, 0, -4], [0, 0, 1, -1.5]]]
)


def maps(channels):
    torch.manual_seed(0)
    return [torch.randn(2, channels, *size, requires_grad=True) for size in ((9, 37), (7, 41), (11, 20))]


def assert_same_with_gradients(fused, plain, inputs):
    torch.testing.assert_close(fused, plain, atol=2e-4, rtol=1e-3)
    weights = torch.randn_like(plain)
    for one, other in zip(*(torch.autograd.grad(x, inputs, weights) for x in (fused, plain)), strict=True):
        torch.testing.assert_close(one, other, atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize(("channels", "groups", "size"), [(16, 1, (1, 1)), (24, 4, (9, 37))])
def test_fused_correlation_is_the_plain_one(channels, groups, size):
    reference, source, _ = maps(channels)
    arguments = (reference, source, WARPS, torch.rand(2, 5, *size), groups)
    fused = cost_volume.correlation(*arguments, CpuDevice(2))
    assert_same_with_gradients(fused, cost_volume.plain_correlation(*arguments), (reference, source))


def test_fused_variance_is_the_plain_one():
    reference, *sources = maps(32)
    arguments = (reference, sources, torch.stack([WARPS, WARPS.flip(0)], 1), torch.rand(2, 3, 9, 37))
    fused = cost_volume.variance(*arguments)
    assert_same_with_gradients(fused, cost_volume.plain_variance(*arguments), (reference, *sources))


def test_identical_views_cost_nothing():
    reference = maps(32)[0]
    cost = cost_volume.variance(reference, [reference] * 2, torch.eye(3, 4).expand(2, 2, 3, 4), torch.rand(2, 3, 1, 1))
    assert cost.abs().max() < 1e-8


def test_hypotheses_that_are_not_numbers_match_nothing():
    reference, source, _ = maps(16)
    hypotheses = torch.tensor([torch.nan, torch.inf, -torch.inf]).expand(2, 3)[..., None, None]
    assert not cost_volume.correlation(reference, source, WARPS, hypotheses, 1).any()


@pytest.fixture(scope="module")
def pair():
    reference, source = random_group(1, 2, 96, 64, kind="facade", baseline=10, rectified=False, clean=True)
    return (
        reference.truth,
        source.truth.camera,
        Rig.of(reference.truth.camera, [source.truth.camera], DepthRange(3, 90)),
    )


@pytest.mark.parametrize("stride", [1, 4])
def test_warps_project_as_the_cameras_do_even_under_autocast(pair, stride):
    truth, source, rig = pair
    small = truth.camera.scaled(1 / stride)
    expected = source.project(small.unproject(small.pixel_centres(), np.full((small.height, small.width), 12.0)))[0]
    with mixed_precision("cpu"):
        found = project(rig.warps(stride)[:, 0], torch.full((1, 1, small.height, small.width), 3 / 12))
    np.testing.assert_allclose(found[0, 0] * stride, expected, atol=1e-3)


def test_normals_follow_from_depth(pair):
    truth, _, rig = pair
    found = normals_from_depth(torch.from_numpy(truth.depth)[None], rig.rays(64, 96), reach=1)[0].permute(1, 2, 0)
    assert np.mean((found.numpy() * truth.normal).sum(-1)[truth.depth > 0] > 0.999) > 0.7


def test_subsampled_truth_is_centred_and_never_blends_across_an_edge():
    ramp = 100 + torch.arange(8.0).expand(1, 4, 8) + 0.5
    assert subsample(ramp, 4).tolist() == [[[102, 106]]]
    assert subsample(torch.tensor([1.0, 1, 9, 9]).expand(1, 4, 4), 4).item() in (1, 9)

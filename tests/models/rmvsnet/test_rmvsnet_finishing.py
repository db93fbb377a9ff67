"""What follows the sweep, on known geometry."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from distmvs.cache import ByteCache
from distmvs.geometry import Camera, DepthRange
from distmvs.kernels.device import CpuDevice
from distmvs.models.layers.rig import Rig, pixel_centres
from distmvs.models.layers.warping import project, sample
from distmvs.models.network_model import NetworkModel
from distmvs.models.network_photos import rolled_photo
from distmvs.models.rmvsnet import SPEC, Settings
from distmvs.models.rmvsnet.network import RMVSNet, choose_planes
from distmvs.models.rmvsnet.plane_fit import _Spread, fit_planes
from distmvs.models.rmvsnet.variational import Energy

DEVICE = CpuDevice()


def test_plane_fits_carry_two_slanted_surfaces_across_holes_and_keep_them_apart():
    x, y = pixel_centres(40, 60, "cpu")
    truth = torch.where(x < 30, 5 + 0.2 * x - 0.1 * y, 40 - 0.3 * x)[None]
    hole = ((x - 30).abs() < 15) & ((y - 20).abs() < 10)
    gates = torch.ones(1, 2, 40, 60)
    gates[:, 0, :, 30] = 0
    fitted = fit_planes(torch.where(hole, 99, truth), torch.where(hole, 1e-9, 1)[None], gates, rounds=2)
    assert (fitted - truth).abs().max() < 0.03


def test_the_spread_has_the_gradient_that_it_claims():
    values, gates = (torch.rand(5, 2, channels, 3, dtype=torch.float64, requires_grad=True) for channels in (2, 1))
    assert torch.autograd.gradcheck(_Spread.apply, (values, gates))


def test_variational_refinement_lowers_its_energy_and_the_staircase_on_a_slanted_plane():
    camera = Camera(96, 64, 100, 100, 48, 32, np.eye(3), np.zeros(3))
    beside = replace(camera, width=128, cx=48, translation=np.array([0.3, 0, 0]))
    rig = Rig.of(camera, [beside], DepthRange(1, 10))
    ladder = choose_planes(rig, Settings(planes=15))
    x, y = pixel_centres(64, 96, "cpu")
    truth = (3 + 0.05 * x + 0.03 * y)[None]
    texture = cv2.GaussianBlur(np.random.default_rng(0).random((64, 128), np.float32), (0, 0), 1.2)
    source = torch.from_numpy(texture)[None, None]
    reference = sample(source, project(rig.warps()[:, 0], ladder.inverse_depth(truth[:, None])))[:, :, 0]
    energy = Energy(reference, [source], rig.warps(), ladder, DEVICE)
    refined = energy.minimise(truth.round(), steps=10)
    assert energy.value(refined) < 0.5 * energy.value(truth.round())
    assert (refined - truth).abs().mean() < 0.4 * (truth.round() - truth).abs().mean()


def share_right(found, truth):
    depth = cv2.resize(found.depth, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.mean(np.abs(depth - truth)[truth > 0] < 0.05 * truth[truth > 0])  # a pixel of disparity


@pytest.fixture(scope="module")
def shipped():
    return SPEC.load(Settings(), DEVICE, ByteCache(1 << 26))


def test_training_has_made_the_shipped_weights_better(facade, shipped):
    (reference, *sources), truth, limits = facade
    torch.manual_seed(0)
    untrained = NetworkModel(RMVSNet(RMVSNet.presets["shipped"]), Settings(), DEVICE, ByteCache(0))
    before, after = (share_right(model.estimate(reference, sources, limits), truth) for model in (untrained, shipped))
    assert after > max(before + 0.2, 0.7)


@pytest.mark.parametrize("steps", [3, 6, 12])
def test_sources_may_be_turned_any_way(facade, shipped, steps):
    (reference, *sources), truth, limits = facade
    turned = [rolled_photo(source, steps, 1) for source in sources]
    upright, found = (share_right(shipped.estimate(reference, given, limits), truth) for given in (sources, turned))
    assert found > upright - 0.08


def test_masked_pixels_have_no_depth(facade, shipped):
    (reference, *sources), truth, limits = facade
    valid = np.ones(truth.shape, bool)
    valid[:, :40] = False
    found = shipped.estimate(replace(reference, key="masked", valid=valid), sources, limits)
    edge = found.camera.width // 4
    assert not found.depth[:, :edge].any() and not found.confidence[:, :edge].any()
    assert found.depth[:, edge:].all()

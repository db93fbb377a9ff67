"""The fast kernels against plain NumPy references."""

import numpy as np
import pytest
from known_surfaces import camera_at, photo_from, true_map
from scipy.ndimage import map_coordinates

from distmvs.cache import ByteCache
from distmvs.geometry import DepthRange
from distmvs.kernels import patch, plane_fit, planes
from distmvs.kernels.device import CpuDevice
from distmvs.kernels.launch import kernel
from distmvs.kernels.patch import MARGIN, compare_patch, load_patch, project
from distmvs.kernels.scalars import f32, pixel_key, uniform
from distmvs.models.matching.field import PlaneField
from distmvs.models.matching.packing import pack_guide, pack_sources

DEVICE = CpuDevice(2)


@kernel(scratch=patch.PATCH_SCRATCH)
def compare_everywhere(row, column, scratch, result, field, guide, sources):
    stride = field.shape[1] + 2 * MARGIN
    loaded = load_patch(scratch, guide, (row + MARGIN) * stride + column + MARGIN, stride)
    plane = (field[row, column, 0], field[row, column, 1], field[row, column, 2])
    seen_at = project(sources, 0, f32(column), f32(row), plane[0])
    cost, pull, curvature = compare_patch(scratch, loaded, sources, 0, seen_at, plane)
    result[row, column, 0], result[row, column, 1] = cost, pull / curvature


@kernel()
def draw_everywhere(row, column, _, result, seed):
    result[row, column] = uniform(pixel_key(seed, row, column), 3)


def plain_cost(reference, source, row, column, plane, unit):
    """With the exact homography, in float64."""
    dx, dy = patch.TAP_COLUMN, patch.TAP_ROW
    own = reference.rgb[row + dy, column + dx, 0].astype(float) - reference.rgb[row, column, 0]
    weight = (1 + 3 * np.abs(own) * patch.COLOUR_FALLOFF / 4) ** -4.0
    depth = unit / (plane[0] + plane[1] * dx + plane[2] * dy)
    at, _ = source.camera.project(reference.camera.unproject(np.c_[column + dx, row + dy] + 0.5, depth))
    theirs = map_coordinates(source.rgb[..., 0].astype(float), at.T[::-1] - 0.5, order=1)
    theirs -= theirs[(dx == 0) & (dy == 0)]
    squeezed = [grey / (1 + np.abs(grey) * patch.SOFTNESS) for grey in (own, theirs)]
    (a, both), (_, b) = np.cov(squeezed, aweights=weight, bias=True) + patch.NOISE * np.array([[1, 0.5], [0.5, 1]])
    return 1 - both * ((1 - patch.CONTRAST) / np.sqrt(a * b) + patch.CONTRAST * 2 / (a + b))


@pytest.fixture(scope="module")
def pair():
    return photo_from(camera_at(0), "a"), photo_from(camera_at(2, 0.5), "b")


def compare(pair, offset):
    reference, source = pair
    field = PlaneField.from_map(DEVICE, true_map(reference.camera), baseline=2)
    field.planes[..., planes.DISPARITY] += offset
    sources = pack_sources(reference.camera, [source], field.unit, DEVICE, ByteCache(0))
    result = np.empty((*field.shape, 2), "f4")
    DEVICE.launch(compare_everywhere, field.shape, result, field.planes, pack_guide(reference), sources)
    return field, result


@pytest.mark.parametrize("offset", [0, 0.7, 4])
def test_patch_cost_matches_the_reference(pair, offset):
    field, result = compare(pair, offset)
    rng = np.random.default_rng(0)
    pixels = list(zip(rng.integers(15, 55, 60), rng.integers(20, 75, 60), strict=True))
    expected = [plain_cost(*pair, row, column, field.planes[row, column], field.unit) for row, column in pixels]
    np.testing.assert_allclose([result[at][0] for at in pixels], expected, atol=0.03)


@pytest.mark.parametrize("offset", [-0.3, 0.3])
def test_the_gauss_newton_step_leads_back_to_the_surface(pair, offset):
    assert np.median(compare(pair, offset)[1][15:55, 20:75, 1]) == pytest.approx(-offset, abs=0.08)


def test_points_outside_the_source_are_unseen(pair):
    assert (compare(pair, 500)[1][..., 0] == patch.UNSEEN).all()


def test_plane_fit_matches_weighted_least_squares():
    rng = np.random.default_rng(1)
    field = np.zeros((60, 60, planes.CHANNELS), "f4")
    field[..., planes.DISPARITY] = 30 + 0.05 * np.arange(60) + rng.normal(0, 0.3, (60, 60))
    field[..., planes.WEIGHT] = rng.uniform(0.3, 15, (60, 60))
    fitted = np.empty_like(field)
    DEVICE.launch(plane_fit.fit_planes, (60, 60), fitted, field, field.ravel())
    for row, column in rng.integers(20, 40, (30, 2)):
        disparity, own = field[row, column, [planes.DISPARITY, planes.WEIGHT]]
        spread = int(np.clip(np.sqrt(plane_fit.FIRM / own), 1, plane_fit.MAX_SPREAD))
        dx, dy = plane_fit.FIT_COLUMN * spread, plane_fit.FIT_ROW * spread
        error = field[row + dy, column + dx, planes.DISPARITY] - disparity
        weight = field[row + dy, column + dx, planes.WEIGHT] / (1 + (error / plane_fit.TOLERANCE) ** 2) ** 2
        design = np.c_[np.ones(len(dx)), dx, dy]
        ridge = np.diag([own, *[(weight.sum() + own) / 2] * 2]) + plane_fit.FLOOR * np.eye(3)
        change = np.linalg.solve(design.T * weight @ design + ridge, design.T @ (weight * error))
        np.testing.assert_allclose(fitted[row, column, :3] - (disparity, 0, 0), change, atol=1e-4)


def test_a_slanted_plane_survives_resampling():
    camera = camera_at(1, width=97, height=71)
    field = PlaneField.from_map(DEVICE, true_map(camera.resized(20, 17)), baseline=0.3)
    found, true = field.resampled(camera).to_map(DepthRange(1, 50)), true_map(camera)
    np.testing.assert_allclose(found.depth, true.depth, rtol=1e-5)
    np.testing.assert_allclose(found.normal, true.normal, atol=1e-5)


def test_random_numbers_are_uniform_and_keyed():
    first, second = np.empty((2, 200, 200), "f4")
    DEVICE.launch(draw_everywhere, first.shape, first, 1)
    DEVICE.launch(draw_everywhere, first.shape, second, 2)
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], 4000, rtol=0.06)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02

"""Invariant 1: one convention, and the laws that follow from it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from distmvs.geometry import Camera, DepthRange, Window, split_into_tiles
from distmvs.geometry.frustum import window_seen


def random_camera(rng, origin=0.0):
    rotation = Rotation.from_rotvec(rng.normal(size=3) * 0.2).as_matrix()
    width, height = map(int, rng.integers(50, 400, 2))
    lens = (*rng.uniform(200, 400, 2), width * rng.uniform(0.4, 0.6), height * rng.uniform(0.4, 0.6))
    return Camera(width, height, *lens, rotation, -rotation @ (rng.normal(size=3) + origin))


def test_axes_pixel_centres_and_depth():
    camera = Camera(4, 2, 10, 20, 2, 1, np.eye(3), np.array([1.0, 0, 0]))
    pixel, depth = camera.project(np.array([0.0, 0.5, 5]))
    assert pixel.tolist() == [4, 3]
    assert depth == 5
    assert camera.centre.tolist() == [-1, 0, 0]
    assert camera.pixel_centres()[0, 0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("seed", range(8))
def test_projection_survives_resizing_cropping_and_utm_magnitudes(seed):
    rng = np.random.default_rng(seed)
    camera, other = (random_camera(rng, np.array([5e5, 9.5e6, 300])) for _ in range(2))
    pixels, depth = rng.uniform(0, 50, (20, 2)), rng.uniform(5, 50, 20)
    xyz = camera.unproject(pixels, depth)
    np.testing.assert_allclose(camera.project(xyz)[0], pixels, atol=1e-5)
    np.testing.assert_allclose(
        camera.resized(2 * camera.width, 3 * camera.height).project(xyz)[0], pixels * (2, 3), atol=1e-5
    )
    np.testing.assert_allclose(camera.cropped(Window(3, 7, 9, 9)).project(xyz)[0], pixels - (3, 7), atol=1e-5)
    warped = np.c_[pixels, np.ones(20), 1 / depth] @ other.warp_from(camera).astype("f4").T
    np.testing.assert_allclose(warped[:, :2] / warped[:, 2:], other.project(xyz)[0], atol=1e-3)
    assert Camera.from_json(camera.as_json()).as_json() == camera.as_json()


@pytest.mark.parametrize("seed", range(8))
def test_tiles_cover_each_pixel_once(seed):
    width, height, size = map(int, np.random.default_rng(seed).integers(1, 300, 3))
    cover = np.zeros((height, width), int)
    for tile in split_into_tiles(width, height, size):
        assert max(tile.width, tile.height) <= size
        cover[tile.slices] += 1
    assert (cover == 1).all()


@pytest.mark.parametrize("seed", range(8))
def test_window_seen_holds_every_point_of_the_frustum(seed):
    rng = np.random.default_rng(seed)
    tile, other = (
        random_camera(rng).cropped(Window(10, 10, 30, 30)),
        random_camera(rng).cropped(Window(-400, -400, 1200, 1200)),
    )
    window = window_seen(tile, DepthRange(10, 40), other, margin=0)
    pixels, _ = other.project(tile.unproject(rng.uniform(0, 30, (500, 2)), rng.uniform(10, 40, 500)))
    assert (pixels >= window[:2]).all()
    assert (pixels <= np.add(window[:2], window[2:])).all()
    assert window.width < 300

"""Lens models against COLMAP's own, and undistortion against known rays."""

import numpy as np
import pycolmap
import pytest
from PIL import Image

from distmvs.location import Location
from distmvs.scene.formats.colmap_binary import MODEL_NAMES
from distmvs.scene.lens import pinhole_of, rays_of_pixels, to_stored_photo
from distmvs.scene.lens_models import is_pinhole, pixels_of_rays, resized
from distmvs.scene.loading import load_photo
from distmvs.scene.scene import Lens, View

ONE, TWO = (500, 330, 235), (500, 510, 330, 235)
PARAMS = {
    "SIMPLE_PINHOLE": ONE,
    "PINHOLE": TWO,
    "SIMPLE_RADIAL": (*ONE, -0.15),
    "RADIAL": (*ONE, 0.1, -0.02),
    "OPENCV": (*TWO, -0.2, 0.05, 0.01, -0.003),
    "OPENCV_FISHEYE": (*TWO, 0.05, -0.02, 0.01, -0.004),
    "FULL_OPENCV": (*TWO, -0.2, 0.05, 0.01, -0.003, 0.01, 0.02, -0.01, 0.005),
    "FOV": (*TWO, 0.9),
    "SIMPLE_RADIAL_FISHEYE": (*ONE, 0.05),
    "RADIAL_FISHEYE": (*ONE, 0.05, -0.02),
    "THIN_PRISM_FISHEYE": (*TWO, 0.2, 0.1, 0.01, -0.003, -0.05, 0.02, 0.004, -0.002),
    "RAD_TAN_THIN_PRISM_FISHEYE": (*TWO, 0.2, 0.1, -0.05, 0.02, 0.01, -0.01, 0.01, -0.003, 0.004, -0.002, 0.003, 0.001),
    "SIMPLE_DIVISION": (*ONE, -0.2),
    "DIVISION": (*TWO, 0.1),
    "SIMPLE_FISHEYE": ONE,
    "FISHEYE": TWO,
    "EUCM": (*TWO, 0.6, 1.1),
}


def lens_and_reference(model):
    return Lens(model, 640, 480, PARAMS[model]), pycolmap.Camera(
        model=model, width=640, height=480, params=PARAMS[model]
    )


def view_of(lens, path):
    camera = pinhole_of(lens).posed(np.eye(3), np.zeros(3))
    return View("photo", camera, Location.of(path), "", None if is_pinhole(lens) else lens)


def pattern(x, y):
    return 127.5 + 60 * np.sin(25 * x) + 60 * np.sin(25 * y)


def test_every_model_of_colmap_is_known_by_its_number():
    known = {int(value): name for name, value in pycolmap.CameraModelId.__members__.items() if int(value) >= 0}
    assert dict(enumerate(MODEL_NAMES)) == known
    assert set(PARAMS) == set(MODEL_NAMES) - {"EQUIRECTANGULAR"}


@pytest.mark.parametrize("model", PARAMS)
def test_projection_equals_colmaps_and_can_be_undone(model):
    lens, reference = lens_and_reference(model)
    x, y = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 200))
    x[0] = y[0] = 0
    expected = reference.img_from_cam(np.c_[x, y, np.ones_like(x)])
    np.testing.assert_allclose(np.transpose(pixels_of_rays(lens, x, y)), expected, atol=1e-6)
    np.testing.assert_allclose(np.transpose(pixels_of_rays(resized(lens, 320, 241), x, y)), expected * (0.5, 241 / 480))
    np.testing.assert_allclose(rays_of_pixels(lens, *expected.T), (x, y), atol=1e-7)


@pytest.mark.parametrize("model", ["PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"])
def test_an_undistorted_photo_shows_what_its_camera_says(model, tmp_path):
    lens, reference = lens_and_reference(model)
    pixels = np.stack(np.meshgrid(np.arange(640) + 0.5, np.arange(480) + 0.5), -1)
    stored = pattern(*reference.cam_from_img(pixels.reshape(-1, 2)).T).reshape(480, 640)
    Image.fromarray(stored.round().astype(np.uint8)).save(tmp_path / "photo.jpg", quality=100)
    view = view_of(lens, tmp_path / "photo.jpg")
    for max_size in (0, 431, 300):
        photo = load_photo(view, max_size)
        assert photo.camera.as_json() == view.camera.limited_to(max_size).as_json()
        rays = photo.camera.rays(photo.camera.pixel_centres())
        valid = np.ones(rays.shape[:2], bool) if photo.valid is None else photo.valid
        assert valid.mean() > 0.8  # barrel distortion leaves the edges hollow
        # A quarter of a stored pixel off would give 0.55.
        assert np.abs(photo.rgb[..., 0] - pattern(rays[..., 0], rays[..., 1]))[valid].mean() < 0.45

    rays = view.camera.rays(view.camera.pixel_centres())
    back = to_stored_photo(view, pattern(rays[..., 0], rays[..., 1]))
    assert back.shape == stored.shape and (back > 0).mean() > 0.98
    assert np.abs(back - stored)[back > 0].max() < 3.2  # half a pixel each way


def test_a_polynomial_that_folds_back_shows_nothing_twice(tmp_path):
    lens = Lens("SIMPLE_RADIAL", 320, 240, (200, 160, 120, -0.3))
    Image.new("L", (320, 240), 200).save(tmp_path / "photo.png")
    view = view_of(lens, tmp_path / "photo.png")
    radius = np.linalg.norm(view.camera.rays(view.camera.pixel_centres())[..., :2], axis=-1)
    fold, valid = np.sqrt(1 / 0.9), load_photo(view, 0).valid
    assert radius.max() > fold and not valid[radius > fold].any() and valid[radius < 0.65].all()
    back = to_stored_photo(view, np.ones(radius.shape))
    assert back[120, 160] == 1 and back[0, 0] == 0


def test_a_circular_fisheye_gives_a_bounded_image():
    pinhole = pinhole_of(Lens("FISHEYE", 1000, 1000, (250, 250, 500, 500)))
    assert 1000 < pinhole.width <= 1250 and pinhole.fx == 250

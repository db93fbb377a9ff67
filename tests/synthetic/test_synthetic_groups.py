import cv2
import numpy as np
import pytest

from distmvs.errors import InputError
from distmvs.synthetic import shapes
from distmvs.synthetic.groups import random_group
from distmvs.synthetic.rendering import Light, Sensor, Stage, look_at
from distmvs.synthetic.textures import load_atlas

KINDS = ["aerial", "facade", "room"]


def cast_rays(triangles, camera):
    """The plain reference: the depth of every pixel's nearest triangle, by solving for each pair."""
    rays = camera.rays(camera.pixel_centres()).reshape(-1, 3)
    nearest = np.full(len(rays), np.inf)
    for corners in camera.to_camera(triangles):
        weights = rays @ np.linalg.inv(corners)
        hit = (weights >= 0).all(axis=1)
        nearest[hit] = np.minimum(nearest[hit], 1 / weights[hit].sum(axis=1))
    return np.where(np.isinf(nearest), 0, nearest).reshape(camera.height, camera.width)


def warp(reference, source, depth):
    points = reference.truth.camera.unproject(reference.truth.camera.pixel_centres(), depth)
    pixels, z = source.truth.camera.project(points)
    at = (pixels - 0.5).astype(np.float32)
    seen = np.abs(cv2.remap(source.truth.depth, at, None, cv2.INTER_LINEAR) - z) < 0.002 * z
    return cv2.remap(source.photo.rgb.astype(np.float32), at, None, cv2.INTER_LINEAR), seen & (depth > 0)


def test_depth_equals_plain_ray_casting_also_for_triangles_that_pass_the_camera():
    rng = np.random.default_rng(0)
    build = shapes.Builder(rng, load_atlas(), 0.05)
    build.add(shapes.BOX, (0, 0, -2), (40, 40, 1), build.any_material(0))
    for solid in (shapes.BOX, shapes.LUMP, shapes.HIP, shapes.POLE):
        build.add(solid, rng.uniform(-2, 2, 3), rng.uniform(1, 3, 3), build.any_material(0), shapes.turn(1))
    camera = look_at((0.3, -7, 1), (0, 0, 0), 81, 60, 1.0, roll=0.3)
    view = Stage(build.mesh(), load_atlas(), Light.random(rng), 0.1).render("a", camera, Sensor(), rng)
    expected = cast_rays(build.mesh().triangles, camera)
    assert 0.1 < np.mean(expected == 0) < 0.6
    np.testing.assert_allclose(view.truth.depth, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_normals_face_the_camera_and_follow_the_depth(kind):
    truth = random_group(1, 1, 160, 120, kind)[0].truth
    points = truth.camera.rays(truth.camera.pixel_centres()) * truth.depth[..., None]
    known = truth.depth > 0
    assert ((points * truth.normal).sum(axis=-1)[known] < 0).all()
    np.testing.assert_allclose(np.linalg.norm(truth.normal, axis=-1), known, atol=1e-6)
    off_plane = np.abs((np.diff(points, axis=1) * truth.normal[:, 1:]).sum(axis=-1))
    assert np.mean(off_plane[known[:, 1:]] < 1e-4) > 0.6


@pytest.mark.parametrize("kind", KINDS)
def test_photos_agree_at_the_true_depth_and_less_a_pixel_off(kind):
    true_error = wrong_error = 0
    for seed in range(3):
        first, second = random_group(seed, 2, 160, 120, kind, baseline=8, clean=True)
        warped, seen = warp(first, second, first.truth.depth)
        one_pixel = 1 / (first.truth.camera.focal * np.radians(8))
        shifted, _ = warp(first, second, first.truth.depth * (1 + one_pixel))
        assert seen.mean() > 0.3
        true_error += np.abs(warped - first.photo.rgb)[seen].mean() / 3
        wrong_error += np.abs(shifted - first.photo.rgb)[seen].mean() / 3
    assert true_error < 3.5
    assert true_error < 0.6 * wrong_error


def test_a_rectified_pair_keeps_its_rows():
    first, second = (view.truth for view in random_group(3, 2, 64, 48, "room", baseline=5, rectified=True))
    pixels = first.camera.pixel_centres()
    moved, _ = second.camera.project(first.camera.unproject(pixels, first.depth))
    np.testing.assert_allclose(moved[..., 1], pixels[..., 1], atol=1e-6)


def test_the_seed_fixes_the_group():
    keys = [[view.photo.key for view in random_group(seed, 2, 48, 32)] for seed in (5, 5, 6)]
    assert keys[0] == keys[1] != keys[2]


def test_a_texture_folder_is_used_and_a_bad_one_is_named(tmp_path):
    with pytest.raises(InputError, match="no JPEG or PNG"):
        load_atlas(tmp_path)
    cv2.imwrite(str(tmp_path / "a.png"), np.random.default_rng(0).integers(255, size=(40, 60, 3), dtype=np.uint8))
    assert load_atlas(tmp_path).irregular[-1] == len(load_atlas().texels)

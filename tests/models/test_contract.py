"""What every registered model must do. A third-party model that is installed is tested too."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from distmvs.cache import ByteCache
from distmvs.config import Config
from distmvs.config.stages import RefineConfig
from distmvs.geometry import DepthRange, Window
from distmvs.kernels.device import CpuDevice
from distmvs.models.refinement import refine
from distmvs.models.registry import model_names, model_settings, model_spec
from distmvs.synthetic.groups import random_group

WIDTH, HEIGHT = 160, 120
DEVICE = CpuDevice()

pytestmark = pytest.mark.parametrize("name", model_names())


@cache
def views():
    return random_group(3, views=11, width=WIDTH, height=HEIGHT, kind="facade", baseline=6, rectified=False, clean=True)


def photos(count=4):
    """The reference, and then its sources."""
    return [view.photo for view in views()[:count]]


def depth_range():
    depth = views()[0].truth.depth
    return DepthRange(0.8 * float(depth[depth > 0].min()), 1.25 * float(depth.max()))


def load(name):
    return model_spec(name).load(model_settings(Config(), name), DEVICE, ByteCache(64 << 20))


model = cache(load)


def estimate(name, group, limits=None):
    return model(name).estimate(group[0], group[1:], limits or depth_range())


@cache
def usual_map(name):
    return estimate(name, photos())


def disparity(depth):
    """In pixels of the photos, towards the first source."""
    reference, source = (photo.camera for photo in photos(2))
    return reference.focal * np.linalg.norm(reference.centre - source.centre) / np.where(depth > 0, depth, np.inf)


def errors(found):
    """Against the truth, in pixels of disparity. NaN where there is no truth."""
    truth, camera = views()[0].truth, found.camera
    x, y, _ = np.moveaxis(camera.rays(camera.pixel_centres()) @ truth.camera.intrinsics.T, -1, 0).astype(int)
    return np.where(truth.depth[y, x] > 0, disparity(found.depth) - disparity(truth.depth[y, x]), np.nan)


def share_right(found):
    error = errors(found)
    return np.mean(np.abs(error[np.isfinite(error)]) < 1)


def share_alike(depth, other):
    return np.mean(np.abs(disparity(depth) - disparity(other)) < 0.25)


def assert_well_formed(found, reference):
    camera = found.camera
    shape = (camera.height, camera.width)
    assert (found.depth.shape, found.normal.shape, found.confidence.shape) == (shape, (*shape, 3), shape)
    for values in (found.depth, found.normal, found.confidence):
        assert values.dtype == np.float32
        assert np.isfinite(values).all()
    assert found.depth.min() >= 0
    assert 0 <= found.confidence.min() <= found.confidence.max() <= 1

    whole = reference.camera.resized(camera.width, camera.height)
    for part in ("intrinsics", "rotation", "translation"):
        np.testing.assert_allclose(getattr(camera, part), getattr(whole, part), rtol=1e-9)

    known = found.depth > 0
    np.testing.assert_allclose(np.linalg.norm(found.normal[known], axis=-1), 1, atol=1e-3)
    assert ((found.normal * camera.rays(camera.pixel_centres())).sum(-1)[known] < 0).all()


def test_the_map_is_well_formed_and_right(name):
    assert_well_formed(usual_map(name), photos()[0])
    assert share_right(usual_map(name)) > 0.7


def test_confidence_is_higher_where_the_depth_is_right(name):
    error, confidence = np.abs(errors(usual_map(name))), usual_map(name).confidence
    assert confidence[error < 0.5].mean() > confidence[error > 1].mean()


def test_photos_may_have_odd_and_different_sizes(name):
    first, second, third, fourth = photos()
    group = [first.cropped(Window(3, 5, 151, 109)), second.resized(173, 131), third.cropped(Window(0, 1, 157, 113))]
    found = estimate(name, [*group, fourth])
    assert_well_formed(found, group[0])
    assert share_right(found) > 0.6


def test_a_tiny_photo_gives_a_map(name):
    group = [photo.resized(23, 17) for photo in photos(3)]
    assert_well_formed(estimate(name, group), group[0])


@pytest.mark.parametrize("sources", [1, 10])
def test_one_source_or_ten(name, sources):
    found = estimate(name, photos(1 + sources))
    assert_well_formed(found, photos()[0])
    assert share_right(found) > 0.6


def test_the_order_of_sources_does_not_matter(name):
    """A model may keep only the best few, which come first; it must treat those alike."""
    reference, first, second, third = photos()
    assert share_alike(estimate(name, [reference, third, first, second]).depth, usual_map(name).depth) > 0.97


@pytest.mark.parametrize(("scale", "origin"), [(1000, 0), (0.001, 0), (1, (500_000, 5_000_000, 300))])
def test_the_scale_and_origin_of_the_scene_do_not_matter(name, scale, origin):
    def moved(camera):
        return replace(camera, translation=-camera.rotation @ (camera.centre * scale + origin))

    group = [replace(photo, camera=moved(photo.camera)) for photo in photos()]
    found = estimate(name, group, DepthRange(*(scale * limit for limit in depth_range())))
    assert_well_formed(found, group[0])
    assert share_alike(found.depth / scale, usual_map(name).depth) > 0.97


def test_the_map_does_not_depend_on_earlier_work(name):
    estimate(name, photos()[::-1])
    again, fresh = estimate(name, photos()), load(name).estimate(photos()[0], photos()[1:], depth_range())
    for part in ("depth", "normal", "confidence"):
        np.testing.assert_array_equal(getattr(again, part), getattr(fresh, part))


def test_blank_photos_give_a_well_formed_map(name):
    group = [replace(photo, key=f"blank {photo.key}", rgb=np.full_like(photo.rgb, 255)) for photo in photos(3)]
    assert_well_formed(estimate(name, group), group[0])


def test_tiles_leave_no_steps_at_their_edges(name):
    reference, *sources = photos(3)
    source_maps = [estimate(name, [source, reference]) for source in sources]

    def refined(tile_size):
        error, edges = np.full((HEIGHT, WIDTH), np.nan), np.zeros((2, HEIGHT, WIDTH), bool)
        config = RefineConfig(tile_size=tile_size)
        arguments = usual_map(name), source_maps, depth_range(), config, DEVICE, ByteCache(64 << 20)
        for window, tile in refine(reference, sources, *arguments):
            assert_well_formed(tile, reference.cropped(window))
            error[window.slices] = errors(tile)
            edges[0, window.y], edges[1, :, window.x] = window.y > 0, window.x > 0
        return np.abs([np.diff(error, axis=axis, prepend=np.nan) for axis in (0, 1)]), edges

    (tiled_steps, edges), (whole_steps, _) = refined(64), refined(WIDTH)
    assert edges.sum() == WIDTH + 2 * HEIGHT
    for level in (50, 90):
        tiled, whole = (np.nanpercentile(steps[edges], level) for steps in (tiled_steps, whole_steps))
        assert tiled < 1.5 * whole + 0.01

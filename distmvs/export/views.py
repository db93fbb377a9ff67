"""A run's depth maps and photos, as tasks read them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distmvs.cache import ByteCache
from distmvs.errors import InputError, PhotoError
from distmvs.export.selection import Selection
from distmvs.geometry import Camera, DepthMap
from distmvs.location import Location
from distmvs.result import Result, StoredView
from distmvs.scene.loading import load_photo
from distmvs.scene.photo import Photo
from distmvs.store.objects import StoredObject
from distmvs.store.tiles import MapFile

_CACHE = ByteCache(400 << 20)  # one per process, for the neighbouring tasks that it runs


class Samples(NamedTuple):
    """Some of a depth map's confident pixels."""

    pixels: np.ndarray  # [N, 2]
    xyz: np.ndarray  # [N, 3] in the cameras' frame
    normal: np.ndarray  # [N, 3] in the cameras' frame


def read_map(result: Result, view: StoredView) -> DepthMap:
    """Like `result.depth`, without the index of all views."""
    return MapFile(StoredObject.open(result.location / view.path, whole=True)).read(view.camera.window)


def cached_depth(result: Result, view: StoredView) -> np.ndarray:
    return _CACHE.get((result.location, view.path), lambda: read_map(result, view).depth)


def clipped_map(selection: Selection, view: StoredView) -> DepthMap:
    """With zeros outside the export's box and polygon."""
    found = read_map(selection.result, view)
    if selection.clip.is_clipped:
        xyz = view.camera.unproject(view.camera.pixel_centres(), found.depth).reshape(-1, 3)
        outside = ~selection.holds(selection.from_camera_frame(xyz)).reshape(found.depth.shape)
        found.depth[outside], found.normal[outside], found.confidence[outside] = 0, 0, 0
    return found


def sample_map(found: DepthMap, count: int) -> Samples:
    step = max(int(np.sqrt(found.depth.size / count)), 1)
    rows, columns = (step * index for index in np.nonzero(found.confidence[::step, ::step] > 0.2))
    pixels = np.c_[columns, rows] + 0.5
    xyz = found.camera.unproject(pixels, found.depth[rows, columns])
    return Samples(pixels, xyz, found.normal[rows, columns] @ found.camera.rotation)


def read_photo(view: StoredView, max_size: int, images: str | None) -> Photo:
    source = view.view if images is None else replace(view.view, photo=Location.of(images) / view.name, mask=None)
    try:
        return load_photo(source, max_size)
    except PhotoError as error:
        remedy = "This export reads the photos; if they have moved, give their folder as --images"
        raise InputError(source.photo, error.cause, remedy) from None


def cached_photo(view: StoredView, max_size: int, images: str | None) -> Photo:
    return _CACHE.get((view.path, view.view.photo, max_size, images), partial(read_photo, view, max_size, images))


def look_up(camera: Camera, image: np.ndarray, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The depth [N] of points in a camera, and the values [N] of its image where they fall, or 0 outside it."""
    x, y, z = camera.intrinsics @ camera.rotation @ (xyz - camera.centre).T
    inside = (z > 0) & (x >= 0) & (y >= 0) & (x < camera.width * z) & (y < camera.height * z)
    at = np.flatnonzero(inside)
    values = np.zeros(len(xyz), image.dtype)
    values[at] = image.take((y[at] / z[at]).astype(int) * camera.width + (x[at] / z[at]).astype(int), mode="clip")
    return z, values

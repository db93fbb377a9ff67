"""The true orthophoto: each pixel of the surface model, coloured by the photos that see it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from distmvs.export import exposure
from distmvs.export.geotiff import Patch, write_cog
from distmvs.export.heights import HeightGrid, Tile, nearest_known
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.export.views import cached_depth, cached_photo
from distmvs.export.workers import Workers
from distmvs.geometry import Camera
from distmvs.result import StoredView

_MAX_PHOTOS = 32  # read for one tile
_SHARPNESS = 12  # the power of a photo's detail on the ground in its weight
_FEATHER = 0.15  # the share of a photo's side over which its weight fades to its edge
_NEGLIGIBLE = 0.01  # of the weight that a pixel already has
_UNSURE = 1e-5  # the weight left where a photo's depth map cannot say whether it sees the spot


class Source(NamedTuple):
    view: StoredView
    gain: np.ndarray  # [3]


def write(path: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    grid = HeightGrid.of(selection, options)
    tiles, views = grid.tiles(), list(selection.result.views.values())
    survey = partial(exposure.survey, selection, exposure.patch_size(views, selection.spacing), options.images)
    surveyed = [
        (view, found) for found, view in zip(workers.run("Exposure", survey, views), views, strict=True) if found
    ]
    if not surveyed:
        raise selection.empty()
    gains = exposure.solve_gains([found for _, found in surveyed])
    reach = np.floor(np.array([found.box for _, found in surveyed]) / (grid.tile_pixels * grid.resolution))
    tasks = []
    for tile in tiles:
        near = np.flatnonzero(((reach[:, 0] <= tile[:2]) & (reach[:, 1] >= tile[:2])).all(axis=1))
        tasks.append((tile, [Source(surveyed[index][0], gains[index]) for index in near]))
    return write_cog(path, grid, workers.run("Tiles", partial(_patch, grid, options.images), tasks))


def _patch(grid: HeightGrid, images: str | None, task: tuple[Tile, list[Source]]) -> Patch | None:
    tile, sources = task
    heights = grid.heights(tile)
    known = ~np.isnan(heights)
    if not known.any():
        return None
    placed = grid.positions(tile, heights, known)
    xyz = grid.selection.to_camera_frame(placed)
    origin = xyz[0]
    up = grid.selection.to_camera_frame(placed[:1] + np.array([0, 0, grid.spacing]))[0] - origin
    spots = _Spots(origin, np.ascontiguousarray((xyz - origin).T, np.float32), up / np.linalg.norm(up))

    some = spots._replace(offsets=spots.offsets[:, :: max(len(xyz) // 4000, 1)])
    footprint = grid.selection.result.point_spacing
    ranked = sorted(sources, key=lambda source: -some.seen_by(source.view.camera, footprint)[2].max(initial=0))
    sums, total = np.zeros((len(xyz), 3), np.float32), np.zeros(len(xyz), np.float32)
    read = 0
    for source in ranked:
        read += _add_colours(grid, images, source, spots, sums, total)
        if read == _MAX_PHOTOS:
            break

    rgb, seen = np.zeros((*known.shape, 3), np.uint8), np.zeros_like(known)
    rgb[known], seen[known] = cv2.convertScaleAbs(sums / np.maximum(total, 1e-37)[:, None]), total > 0
    if not seen.any():
        return None
    rgb, covered = nearest_known(rgb, seen, grid.hole_pixels)
    covered &= known
    rgba = np.dstack([rgb, np.full(known.shape, 255, np.uint8)]) * covered[..., None]
    return Patch.of(grid, tile, rgba.transpose(2, 0, 1), covered)


class _Spots(NamedTuple):
    """Points of the surface in the cameras' frame."""

    origin: np.ndarray  # [3]
    offsets: np.ndarray  # [3, N] float32
    up: np.ndarray  # [3]

    def seen_by(self, camera: Camera, footprint: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices [M] of those in the frame, their shares of its width and height and depth [3, M], and weights."""
        local = camera.rotation.astype(np.float32) @ self.offsets
        local += camera.to_camera(self.origin).astype(np.float32)[:, None]
        x, y, z = (camera.intrinsics / [[camera.width], [camera.height], [1]]).astype(np.float32) @ local
        inside = np.flatnonzero((x > 0) & (y > 0) & (x < z) & (y < z))
        local, z = local.take(inside, axis=1), z.take(inside)
        x, y = x.take(inside) / z, y.take(inside) / z
        distance = np.sqrt(np.einsum("in,in->n", local, local))
        steepness = np.maximum((-camera.rotation @ self.up).astype(np.float32) @ local / distance, 0.05)
        detail = (steepness * np.float32(camera.focal * footprint) / distance).clip(0.02, 50)
        fade = np.minimum(np.minimum(x, 1 - x) / _FEATHER, 1) * np.minimum(np.minimum(y, 1 - y) / _FEATHER, 1)
        return inside, np.stack([x, y, z]), detail**_SHARPNESS * (fade**2 + np.float32(1e-6))


def _add_colours(
    grid: HeightGrid, images: str | None, source: Source, spots: _Spots, sums: np.ndarray, total: np.ndarray
) -> bool:
    """Returns whether the photo had anything to add."""
    view, result = source.view, grid.selection.result
    at, place, weight = spots.seen_by(view.camera, result.point_spacing)
    wanted = np.flatnonzero(weight > _NEGLIGIBLE * total.take(at))
    if not wanted.size:
        return False
    at, (x, y, z), weight = at.take(wanted), place.take(wanted, axis=1), weight.take(wanted)

    # The nearest depth around each pixel, so that no colour bleeds from the edge of what stands in front.
    depth = cached_depth(result, view)
    nearest = _sample(cv2.erode(np.where(depth > 0, depth, np.inf), np.ones((3, 3))), x, y, cv2.INTER_NEAREST)
    slack = z * np.float32(6 / view.camera.focal) + np.float32(grid.cells_per_pixel * 2 * result.point_spacing)
    weight *= np.where(nearest > z + 4 * slack, np.float32(_UNSURE), nearest > z - slack)
    if not weight.any():
        return False

    long_side = max(view.camera.width, view.camera.height)
    photo = cached_photo(
        view, max(round(long_side * min(grid.selection.spacing / grid.resolution * 1.1, 1)), 8), images
    )
    if photo.valid is not None:
        weight *= _sample(photo.valid.view(np.uint8), x, y, cv2.INTER_NEAREST)
    sums[at] += _sample(photo.rgb, x, y, cv2.INTER_LINEAR) * weight[:, None] * source.gain.astype(np.float32)
    total[at] += weight
    return True


def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray, how: int) -> np.ndarray:
    """Values [N, ...] at shares [N] of an image's width and height. OpenCV wants them as rows of limited length."""
    maps = np.zeros((2, -(-len(x) // 1024) * 1024), np.float32)
    maps[:, : len(x)] = x * image.shape[1] - 0.5, y * image.shape[0] - 0.5
    values = cv2.remap(image, maps[0].reshape(-1, 1024), maps[1].reshape(-1, 1024), how, None, cv2.BORDER_REPLICATE)
    return values.reshape(-1, *image.shape[2:])[: len(x)]

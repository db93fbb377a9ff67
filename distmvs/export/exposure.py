"""Gains that bring all photos to one exposure and white balance, from the patches of ground that they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmvs.export.selection import Selection
from distmvs.export.views import read_map, read_photo, sample_map
from distmvs.result import StoredView

_PATCHES_ACROSS = 16  # a photo, roughly
_THUMBNAIL = 256
_ROUNDS = 40  # enough to level neighbours, and too few for errors to add up across a city


class Footprint(NamedTuple):
    box: np.ndarray  # [2, 2] around what the view sees, in the export's x and y
    patches: np.ndarray  # [N] int64 keys of squares of ground
    colours: np.ndarray  # [N, 3] float32: the logarithms of their means in this photo


def patch_size(views: Sequence[StoredView], spacing: float) -> float:
    return spacing * float(np.median([max(view.camera.width, view.camera.height) for view in views])) / _PATCHES_ACROSS


def survey(selection: Selection, size: float, images: str | None, view: StoredView) -> Footprint | None:
    samples = sample_map(read_map(selection.result, view), 20_000)
    if not len(samples.xyz):
        return None
    xyz = selection.from_camera_frame(samples.xyz)
    box = np.quantile(xyz[:, :2], [0.002, 0.998], axis=0) + np.array([[-size], [size]])
    if not selection.clip.touches(
        np.array([[(x, y, z) for x, y in _corners(box) for z in np.sort(xyz[:, 2])[[0, -1]]]])
    ):
        return None
    rise = selection.from_camera_frame(samples.xyz + selection.result.point_spacing * samples.normal) - xyz
    upward = rise[:, 2] > 0.7 * np.linalg.norm(rise, axis=1)  # each side of a house looks different

    photo = read_photo(view, _THUMBNAIL, images)
    columns, rows = (samples.pixels[upward] * photo.rgb.shape[1::-1] / (view.camera.width, view.camera.height)).T
    colours = photo.rgb[rows.astype(int), columns.astype(int)] + 1.0
    squares = np.floor(xyz[upward, :2] / size).astype(np.int64)
    patches, patch, counts = np.unique(squares @ (1 << 32, 1), return_inverse=True, return_counts=True)
    whole = counts >= 10
    return Footprint(box, patches[whole], np.log(_means(patch, colours, counts)[whole]).astype(np.float32))


def solve_gains(footprints: Sequence[Footprint]) -> np.ndarray:
    """[V, 3], by turns fitting the patches' colours and the views' exposures."""
    view = np.repeat(np.arange(len(footprints)), [len(footprint.patches) for footprint in footprints])
    colours = np.concatenate([footprint.colours for footprint in footprints])
    keys = np.concatenate([footprint.patches for footprint in footprints])
    _, patch, sightings = np.unique(keys, return_inverse=True, return_counts=True)
    shared = np.bincount(view, sightings[patch] > 1, len(footprints))
    exposure = np.zeros((len(footprints), 3))
    for _ in range(_ROUNDS):
        levelled = colours - exposure[view]
        surplus = levelled - _means(patch, levelled, sightings)[patch]
        exposure += _means(view, surplus.clip(-0.15, 0.15), shared + 1)  # what has moved or shines counts for little
    return np.exp(np.median(exposure, axis=0) - exposure)


def _means(group: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(group, channel, len(counts)) / counts for channel in values.T], axis=1)


def _corners(box: np.ndarray) -> list[tuple[float, float]]:
    return [(x, y) for x in box[:, 0] for y in box[:, 1]]

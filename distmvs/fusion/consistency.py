"""Fusion's first step: the points of one view that its neighbours confirm and that it owns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from distmvs.config.stages import FusionConfig
from distmvs.fusion.records import MapReader, Neighbour, OwnedPoints
from distmvs.geometry import DepthMap, DepthRange, split_into_tiles
from distmvs.geometry.frustum import window_seen

if TYPE_CHECKING:
    from distmvs.kernels.agreement import Map
    from distmvs.kernels.device import Device
    from distmvs.scene.photo import Photo

VERSION = 1  # raised whenever the same maps would give other points

TILE_SIZE = 2048
TIE = 1e-3  # footprints this close are equal, and the name decides


def owned_points(
    own: MapReader, photo: Photo, neighbours: Sequence[Neighbour], config: FusionConfig, device: Device
) -> Iterator[OwnedPoints]:
    """Tile by tile, reading from each neighbour only the part that the tile sees."""
    for window in split_into_tiles(own.camera.width, own.camera.height, TILE_SIZE):
        tile = own.read(window)
        tally, grades = _tally(own.name, tile, neighbours, config, device)
        yield _merge(tile, photo.rgb[window.slices], tally, grades, config)


def _tally(
    name: str, tile: DepthMap, neighbours: Sequence[Neighbour], config: FusionConfig, device: Device
) -> tuple[np.ndarray, np.ndarray]:
    """The tally [H, W, TALLY_CHANNELS], and for the dynamic rule the grades [H, W, GRADES]."""
    from distmvs.kernels.agreement import GRADES, TALLY_CHANNELS, Rule, tally_neighbour
    from distmvs.kernels.scalars import f32

    tally = np.zeros((*tile.depth.shape, TALLY_CHANNELS), np.float32)
    dynamic = config.rule == "dynamic"
    grades = np.zeros((*tile.depth.shape, GRADES) if dynamic else (1, 1, 1), np.uint8)
    depths = tile.depth[(tile.depth > 0) & (tile.confidence >= config.min_confidence)]
    if not depths.size:
        return tally, grades
    depth_range = DepthRange(float(depths.min()), float(depths.max()))
    tally, grades, own = device.upload(tally), device.upload(grades), _on_device(tile, device)
    for neighbour in neighbours:
        window = window_seen(tile.camera, depth_range, neighbour.map.camera, margin=1)
        if window.is_empty:
            continue
        other = neighbour.map.read(window)
        pose = device.upload(np.column_stack(other.camera.pose_from(tile.camera)).astype(np.float32))
        cede_below = neighbour.is_mutual * (1 + TIE if neighbour.map.name < name else 1 / (1 + TIE))
        rule = Rule(f32(config.min_confidence), f32(config.max_disparity_error), dynamic, f32(cede_below))
        device.launch(tally_neighbour, tile.depth.shape, tally, grades, own, _on_device(other, device), pose, rule)
    return device.download(tally), device.download(grades)


def passes_dynamic_rule(grades: np.ndarray) -> np.ndarray:
    """From counts [..., GRADES]: n neighbours meet grade n, for some n from 2, or five meet the loosest."""
    meeting = grades.cumsum(-1, dtype=np.uint8)
    return (meeting >= np.arange(1, grades.shape[-1] + 1))[..., 1:].any(-1) | (meeting[..., -1] >= 5)


def _on_device(found: DepthMap, device: Device) -> Map:
    from distmvs.kernels.agreement import Map
    from distmvs.kernels.planes import lens_of

    return Map(
        device.upload(found.depth), device.upload(found.normal), device.upload(found.confidence), lens_of(found.camera)
    )


def _merge(tile: DepthMap, rgb: np.ndarray, tally: np.ndarray, grades: np.ndarray, config: FusionConfig) -> OwnedPoints:
    from distmvs.kernels.agreement import NORMAL, SHIFT, SUPPORT, VIEWS, WEIGHT

    camera = tile.camera
    with_depth = tile.depth > 0
    confident = with_depth & (tile.confidence >= config.min_confidence)
    others = tally[..., VIEWS]
    support = tally[..., SUPPORT] + tile.confidence
    owned = confident & (others >= config.min_views - 1) & (support >= config.min_support)
    if config.rule == "dynamic":
        owned &= passes_dynamic_rule(grades)
    at = np.flatnonzero(owned)
    sums, weight = tally.reshape(owned.size, -1).take(at, 0), tile.confidence.take(at)
    depth = tile.depth.take(at) * (1 + sums[:, SHIFT] / (sums[:, WEIGHT] + weight))
    normal = sums[:, NORMAL : NORMAL + 3] + weight[:, None] * tile.normal.reshape(-1, 3).take(at, 0)
    normal /= np.sqrt(np.einsum("nk,nk->n", normal, normal))[:, None]
    rows, columns = np.divmod(at, camera.width)
    return OwnedPoints(
        xyz=camera.unproject(np.column_stack([columns, rows]) + 0.5, depth),
        normal=normal @ camera.rotation.astype(np.float32),
        rgb=rgb.reshape(-1, 3).take(at, 0),
        confidence=1 - np.exp(-support.take(at)),
        views=(sums[:, VIEWS] + 1).astype(np.uint8),
        survivors={
            "pixels": owned.size,
            "with_depth": int(np.count_nonzero(with_depth)),
            "confident": int(np.count_nonzero(confident)),
            "agreed": len(at) + int(np.count_nonzero(others < 0)),
            "owned": len(at),
        },
    )

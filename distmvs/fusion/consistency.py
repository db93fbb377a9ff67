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
F = dict(cos=0.5, see_through=1.0, min_footprints=0.4, support=0.8, parallax=0.0)
TIE = 1e-3  # footprints this close are equal, and the name decides


def owned_points(
    own: MapReader, photo: Photo, neighbours: Sequence[Neighbour], config: FusionConfig, device: Device
) -> Iterator[OwnedPoints]:
    """Tile by tile, reading from each neighbour only the part that the tile sees."""
    for window in split_into_tiles(own.camera.width, own.camera.height, TILE_SIZE):
        tile = own.read(window)
        tally = _tally(own.name, tile, neighbours, config, device)
        yield _merge(tile, photo.rgb[window.slices], tally, config)


def _tally(
    name: str, tile: DepthMap, neighbours: Sequence[Neighbour], config: FusionConfig, device: Device
) -> np.ndarray:
    """[H, W, TALLY_CHANNELS]"""
    from distmvs.kernels.agreement import TALLY_CHANNELS, Rule, tally_neighbour

    tally = np.zeros((*tile.depth.shape, TALLY_CHANNELS), np.float32)
    depths = tile.depth[(tile.depth > 0) & (tile.confidence >= config.min_confidence)]
    if not depths.size:
        return tally
    depth_range = DepthRange(float(depths.min()), float(depths.max()))
    tally, own = device.upload(tally), _on_device(tile, device)
    for neighbour in neighbours:
        window = window_seen(tile.camera, depth_range, neighbour.map.camera, margin=1)
        if window.is_empty:
            continue
        other = neighbour.map.read(window)
        pose = device.upload(np.column_stack(other.camera.pose_from(tile.camera)).astype(np.float32))
        cede_below = neighbour.is_mutual * (1 + TIE if neighbour.map.name < name else 1 / (1 + TIE))
        rule = Rule(
            *map(
                np.float32,
                (
                    config.min_confidence,
                    config.max_disparity_error,
                    F["cos"],
                    cede_below,
                    F["see_through"],
                    F["min_footprints"],
                ),
            )
        )
        device.launch(tally_neighbour, tile.depth.shape, tally, own, _on_device(other, device), pose, rule)
    return device.download(tally)


def _on_device(found: DepthMap, device: Device) -> Map:
    from distmvs.kernels.agreement import Map

    camera = found.camera
    lens = tuple(map(np.float32, (camera.fx, camera.fy, camera.cx, camera.cy)))
    return Map(device.upload(found.depth), device.upload(found.normal), device.upload(found.confidence), lens)


def _merge(tile: DepthMap, rgb: np.ndarray, tally: np.ndarray, config: FusionConfig) -> OwnedPoints:
    from distmvs.kernels.agreement import NORMAL, PARALLAX, SHIFT, SUPPORT, VIEWS, WEIGHT

    camera = tile.camera
    with_depth = tile.depth > 0
    confident = with_depth & (tile.confidence >= config.min_confidence)
    others = tally[..., VIEWS]
    support = tally[..., SUPPORT] + tile.confidence
    owned = (
        confident
        & (others >= config.min_views - 1)
        & (support >= F["support"])
        & (tally[..., PARALLAX] >= F["parallax"] * camera.focal)
    )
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

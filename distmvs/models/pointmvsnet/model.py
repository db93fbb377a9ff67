"""Tells the network where to look and where to start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distmvs.geometry import Camera, DepthMap, DepthRange
from distmvs.models.interface import Model
from distmvs.models.network import Prediction
from distmvs.models.pointmvsnet.settings import Region, Settings
from distmvs.scene.photo import Photo


class PointModel:
    def __init__(self, network_model: Any, settings: Settings, first: Model | None) -> None:
        self.network_model, self.settings, self.first = network_model, settings, first
        for module in network_model.network.modules():
            if settings.batch_statistics and isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                module.train().track_running_stats = False

    def estimate(self, reference: Photo, sources: Sequence[Photo], depth_range: DepthRange) -> DepthMap:
        def focus(depth: Tensor) -> Region | None:
            if self.settings.box is None:
                return self.settings.region
            return region_of_box(depth[0].cpu().numpy() * depth_range.near, reference.camera, self.settings.box)

        start = None
        if self.first is not None:
            found = self.first.estimate(reference, sources, depth_range)
            maps = (found.depth / depth_range.near, found.confidence)
            start = Prediction(
                *(torch.tensor(m, dtype=torch.float32)[None].to(self.network_model.device.name) for m in maps)
            )
        return self.network_model.estimate(reference, sources, depth_range, start=start, focus=focus)


def region_of_box(depth: np.ndarray, camera: Camera, box: Sequence[float]) -> Region:
    """Around the pixels of a map [H, W] whose points lie in the box. Empty if none does."""
    height, width = depth.shape
    camera = camera.resized(width, height)
    points = camera.unproject(camera.pixel_centres(), depth)
    rows, columns = np.nonzero((depth > 0) & ((points >= box[:3]) & (points <= box[3:])).all(axis=-1))
    if not len(rows):
        return 0, 0, 0, 0
    return columns.min() / width, rows.min() / height, (columns.max() + 1) / width, (rows.max() + 1) / height

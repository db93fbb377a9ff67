"""Depth, normal and confidence per pixel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distmvs.geometry.camera import Camera
from distmvs.geometry.window import Window


class DepthRange(NamedTuple):
    near: float
    far: float


@dataclass(frozen=True, eq=False)
class DepthMap:
    depth: np.ndarray  # [H, W] float32, 0 where there is none
    normal: np.ndarray  # [H, W, 3] float32, unit, in the camera's frame and facing it
    confidence: np.ndarray  # [H, W] float32 in [0, 1]
    camera: Camera  # of these H x W pixels

    @property
    def nbytes(self) -> int:
        return self.depth.nbytes + self.normal.nbytes + self.confidence.nbytes

    def cropped(self, window: Window) -> DepthMap:
        at = window.slices
        return DepthMap(self.depth[at], self.normal[at], self.confidence[at], self.camera.cropped(window))

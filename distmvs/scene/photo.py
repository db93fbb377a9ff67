"""A photo ready for matching."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from distmvs.geometry import Camera, Window


@dataclass(frozen=True, eq=False)
class Photo:
    """Pixels without lens distortion, and the pinhole camera that sees exactly them."""

    name: str  # the view's; it keys random numbers
    key: str  # equal keys mean equal pixels; it keys caches
    rgb: np.ndarray  # [H, W, 3] uint8
    camera: Camera
    valid: np.ndarray | None = None  # [H, W] bool, false where masked or outside the lens; None if all are valid

    @property
    def nbytes(self) -> int:
        return self.rgb.nbytes + (0 if self.valid is None else self.valid.nbytes)

    def resized(self, width: int, height: int) -> Photo:
        if (width, height) == (self.camera.width, self.camera.height):
            return self
        how = cv2.INTER_AREA if width < self.camera.width else cv2.INTER_LINEAR
        rgb = cv2.resize(self.rgb, (width, height), interpolation=how)
        valid = None
        if self.valid is not None:
            valid = cv2.resize(self.valid.astype(np.uint8) * 255, (width, height), interpolation=how) > 127
        return Photo(self.name, f"{self.key}@{width}x{height}", rgb, self.camera.resized(width, height), valid)

    def scaled(self, factor: float) -> Photo:
        camera = self.camera.scaled(factor)
        return self.resized(camera.width, camera.height)

    def cropped(self, window: Window) -> Photo:
        if window == self.camera.window:
            return self
        valid = None if self.valid is None else self.valid[window.slices]
        return Photo(
            self.name, f"{self.key}{tuple(window)}", self.rgb[window.slices], self.camera.cropped(window), valid
        )

"""The posed pinhole camera."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmvs.geometry.window import Window


@dataclass(frozen=True, eq=False, slots=True)
class Camera:
    """x right, y down, z forward. The first pixel's centre is (0.5, 0.5), and depth is camera z."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    rotation: np.ndarray  # [3, 3] float64, world to camera
    translation: np.ndarray  # [3] float64, world to camera

    @property
    def intrinsics(self) -> np.ndarray:
        """[3, 3]"""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def focal(self) -> float:
        return (self.fx + self.fy) / 2

    @property
    def centre(self) -> np.ndarray:
        """[3] in the world."""
        return -self.translation @ self.rotation

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    def resized(self, width: int, height: int) -> Camera:
        sx, sy = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=self.cx * sx, cy=self.cy * sy
        )

    def scaled(self, factor: float) -> Camera:
        return self.resized(max(round(self.width * factor), 1), max(round(self.height * factor), 1))

    def limited_to(self, max_size: int) -> Camera:
        """Reduced so that the long side is at most `max_size`. 0 sets no limit."""
        long_side = max(self.width, self.height)
        return self.scaled(max_size / long_side) if 0 < max_size < long_side else self

    def cropped(self, window: Window) -> Camera:
        return replace(self, width=window.width, height=window.height, cx=self.cx - window.x, cy=self.cy - window.y)

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """World points [..., 3] in this camera's frame."""
        return (points - self.centre) @ self.rotation.T

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """World points [..., 3] to pixels [..., 2] and depths [...]."""
        local = self.to_camera(points)
        depth = local[..., 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            return local[..., :2] / depth[..., None] * (self.fx, self.fy) + (self.cx, self.cy), depth

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels [..., 2] to camera-frame points [..., 3] at depth 1."""
        flat = (pixels - np.array([self.cx, self.cy])) / (self.fx, self.fy)
        return np.concatenate([flat, np.ones_like(flat[..., :1])], axis=-1)

    def unproject(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Pixels [..., 2] at depths [...] to world points [..., 3]."""
        return (self.rays(pixels) * np.asarray(depth)[..., None]) @ self.rotation + self.centre

    def pixel_centres(self) -> np.ndarray:
        """[H, W, 2] as (x, y)."""
        return np.stack(np.meshgrid(np.arange(self.width) + 0.5, np.arange(self.height) + 0.5), axis=-1)

    def pose_from(self, reference: Camera) -> tuple[np.ndarray, np.ndarray]:
        """Rotation [3, 3] and translation [3] from the reference's frame to this one's. Safe to cast to float32."""
        return self.rotation @ reference.rotation.T, self.rotation @ (reference.centre - self.centre)

    def warp_from(self, reference: Camera) -> np.ndarray:
        """[3, 4] from the reference's (x, y, 1, 1 / depth) to this camera's (x, y, 1) times its depth / that depth."""
        rotation, translation = self.pose_from(reference)
        return self.intrinsics @ np.c_[rotation @ np.linalg.inv(reference.intrinsics), translation]

    def as_json(self) -> dict[str, Any]:
        return {
            "width": int(self.width),
            "height": int(self.height),
            **{name: float(getattr(self, name)) for name in ("fx", "fy", "cx", "cy")},
            "rotation": self.rotation.tolist(),
            "translation": self.translation.tolist(),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Camera:
        pose: dict[str, Any] = {name: np.array(record[name], np.float64) for name in ("rotation", "translation")}
        return cls(**record | pose)

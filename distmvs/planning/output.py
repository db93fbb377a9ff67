"""The coordinates that points are stored in, and the part of the scene that is kept."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from distmvs.scene.georeference import Georeference, convert

_STEP = 0.1  # along a normal, in world units, to see where the conversion turns it


@dataclass(frozen=True)
class Output:
    georeference: Georeference | None = None
    box: tuple[float, ...] | None = None  # the least of 2 or 3 coordinates, then the greatest, in the result's CRS
    polygon: str | None = None  # WKT, in the result's CRS

    @property
    def crs(self) -> str | None:
        return self.georeference.result if self.georeference else None

    @property
    def camera_crs(self) -> str | None:
        return self.georeference.world if self.georeference else None

    @property
    def heights(self) -> str | None:
        return self.georeference.heights if self.georeference else None

    @property
    def is_clipped(self) -> bool:
        return bool(self.box or self.polygon)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"box": self.box and list(self.box)}

    def converted(self, xyz: np.ndarray) -> np.ndarray:
        """World points [N, 3] in the result's CRS."""
        return convert(xyz, self.georeference.world, self.georeference.result) if self.georeference else xyz

    def place(self, xyz: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of the world points [N, 3] are kept [N], and those points and their normals in the result's CRS."""
        placed, keep = self.converted(xyz), np.ones(len(xyz), bool)
        if self.box:
            low, high = np.reshape(self.box, (2, -1))
            keep &= ((placed[:, : len(low)] >= low) & (placed[:, : len(low)] <= high)).all(1)
        if self.polygon:
            import shapely

            keep &= shapely.intersects_xy(_shape(self.polygon), placed[:, 0], placed[:, 1])
        if not keep.all():
            xyz, placed, normal = xyz[keep], placed[keep], normal[keep]
        if self.crs != self.camera_crs:
            turned = self.converted(xyz + _STEP * normal.astype(np.float64)) - placed
            normal = (turned / np.linalg.norm(turned, axis=1, keepdims=True).clip(1e-30)).astype(normal.dtype)
        return keep, placed, normal

    def touches(self, corners: np.ndarray) -> np.ndarray:
        """Whether each convex body, given by its corners [N, C, 3] in the world, may reach into the part: [N]."""
        import shapely

        corners = self.converted(corners.reshape(-1, 3)).reshape(corners.shape)
        touching = np.ones(len(corners), bool)
        if self.polygon:
            touching &= shapely.intersects(_shape(self.polygon), _outlines(corners[..., :2]))
        if self.box:
            limits = np.reshape(self.box, (2, -1))
            for axes in ([0, 1], [0, 2], [1, 2])[: 1 if len(self.box) == 4 else 3]:
                touching &= shapely.intersects(shapely.box(*limits[:, axes].ravel()), _outlines(corners[..., axes]))
        return touching


def _outlines(corners: np.ndarray) -> np.ndarray:
    import shapely

    return shapely.convex_hull(shapely.linestrings(corners))


@lru_cache(maxsize=4)
def _shape(polygon: str) -> Any:
    import shapely

    return shapely.from_wkt(polygon)

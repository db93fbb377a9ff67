"""What a user can ask of an export."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["points", "depth", "dsm", "ortho", "mesh", "colmap"]


@dataclass(frozen=True)
class ExportOptions:
    kind: Kind = "points"
    box: tuple[float, ...] | None = None  # the least of 2 or 3 coordinates, then the greatest, in the export's frame
    polygon: str | None = None  # a GeoJSON file
    crs: str | None = None
    up: str | None = None  # of a scene without a CRS: an axis like "-y", or "X,Y,Z"
    resolution: float | None = None  # a raster's pixel or a mesh's voxel, in the export's unit
    simplify: float | None = None  # the share of a mesh's triangles to keep
    images: str | None = None  # the photos' folder, if they have moved since the run
    overwrite: bool = False

"""What every reader returns."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from distmvs.geometry import Camera
from distmvs.location import Location


@dataclass(frozen=True)
class Lens:
    """The calibration of a photo as it is stored, in COLMAP's terms."""

    model: str
    width: int
    height: int
    params: tuple[float, ...]


@dataclass(frozen=True, eq=False, slots=True)
class View:
    name: str  # the photo's path below the photos' folder; unique in a scene
    camera: Camera  # of the photo at its native size, with distortion undone
    photo: Location
    stamp: str  # the size and version of the photo, and of its mask, as their store lists them
    lens: Lens | None = None  # None where the stored photo is `camera`'s image already
    mask: Location | None = None


@dataclass(frozen=True, eq=False)
class SparsePoints:
    xyz: np.ndarray  # [P, 3] float64
    point_index: np.ndarray  # [O] int32: observation o is of xyz[point_index[o]] ...
    view_index: np.ndarray  # [O] int32: ... in Scene.views[view_index[o]]


@dataclass(frozen=True, eq=False)
class Scene:
    source: str  # where it was read from, for messages
    views: tuple[View, ...]  # sorted by name
    points: SparsePoints
    left_out: dict[str, str] = field(default_factory=dict)  # posed views that cannot be used, with the reason
    notes: tuple[str, ...] = ()  # what the user should know, such as photos without a pose
    crs: str | None = None  # of the world frame, as WKT or an authority code

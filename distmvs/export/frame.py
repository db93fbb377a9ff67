"""From a user's CRS, up direction, box and polygon to a selection."""

from __future__ import annotations

import numpy as np

from distmvs.errors import InputError
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.planning.output import Output
from distmvs.result import Result
from distmvs.scene.georeference import Georeference, with_chosen_crs


def select(result: Result, options: ExportOptions) -> Selection:
    """As in a run, a scene with a CRS is converted to the chosen one, and any other is declared to be in it."""
    crs, rotation, polygon = result.crs, None, None
    if options.crs is not None:
        crs = with_chosen_crs(Georeference(crs, crs, "") if crs else None, options.crs).result
    if options.up is not None:
        rotation = upright(_parse_direction(options.up))
        if rotation is not None and crs:
            raise InputError("--up", "would turn the scene out of its CRS", "Leave it out")
    if options.polygon is not None:
        from distmvs.planning.region import read_polygon

        polygon = read_polygon(options.polygon, crs)
    if options.box is not None:
        axes = len(options.box) // 2
        if len(options.box) not in (4, 6) or not np.less(options.box[:axes], options.box[axes:]).all():
            remedy = "Give xmin,ymin,xmax,ymax or xmin,ymin,zmin,xmax,ymax,zmax"
            raise InputError("--box", "is not a lowest corner followed by a highest", remedy)
    return Selection(result, crs, rotation, Output(None, options.box, polygon))


def upright(up: np.ndarray) -> np.ndarray | None:
    """The shortest rotation [3, 3] that turns a unit vector to z, or None for z itself."""
    if up[2] == 1:
        return None
    if up[2] < -1 + 1e-9:
        return np.diag([1.0, -1.0, -1.0])
    cross = np.array([[0, 0, -up[0]], [0, 0, -up[1]], [up[0], up[1], 0]])
    return np.eye(3) + cross + cross @ cross / (1 + up[2])


def _parse_direction(text: str) -> np.ndarray:
    axis = text.lower().removeprefix("+").removeprefix("-")
    if axis in ("x", "y", "z"):
        return np.eye(3)["xyz".index(axis)] * (-1 if text.startswith("-") else 1)
    try:
        direction = np.array(text.split(","), float)
    except ValueError:
        direction = np.zeros(0)
    if len(direction) != 3 or not 0 < np.linalg.norm(direction) < np.inf:
        raise InputError("--up", f"{text!r} is not a direction", "Give an axis like z or -y, or X,Y,Z")
    return direction / np.linalg.norm(direction)

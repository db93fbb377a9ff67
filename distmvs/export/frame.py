"""From a user's CRS, up direction, box and polygon to a selection."""

from __future__ import annotations

import numpy as np

from distmvs.errors import InputError
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.planning.output import Output
from distmvs.result import Result
from distmvs.scene.georeference import Georeference, parse_crs, with_chosen_crs
from distmvs.store.arrow import as_numpy
from distmvs.store.points import NORMAL

_PARTS_SAMPLED = 8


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
        from distmvs.planning.polygon import read_polygon

        polygon = read_polygon(options.polygon, crs)
    if options.box is not None:
        axes = len(options.box) // 2
        if len(options.box) not in (4, 6) or not np.less(options.box[:axes], options.box[axes:]).all():
            remedy = "Give xmin,ymin,xmax,ymax or xmin,ymin,zmin,xmax,ymax,zmax"
            raise InputError("--box", "is not a lowest corner followed by a highest", remedy)
    return Selection(result, crs, rotation, Output(None, options.box, polygon))


def require_z_up(selection: Selection) -> None:
    """A picture from above needs an above."""
    if selection.crs:
        if (crs := parse_crs(selection.crs, "the CRS")).is_geocentric:
            raise InputError(crs.name, "is geocentric, so its z is not up", "Give --crs, such as the site's UTM zone")
        return
    parts = selection.result.parts
    ends = np.cumsum([part.points for part in parts])
    picks = np.searchsorted(ends, (np.arange(_PARTS_SAMPLED) + 0.5) / _PARTS_SAMPLED * ends[-1])
    samples = []
    for index, times in zip(*np.unique(picks, return_counts=True), strict=True):
        table = selection.result.read_part(parts[index], columns=NORMAL)
        rows = np.linspace(0, len(table) - 1, 2000 * times).astype(int)
        samples.append(np.stack([as_numpy(table[name])[rows] for name in NORMAL], axis=1))
    if (up := other_up(np.concatenate(samples))) is not None:
        cause = f"z does not seem to be up: most surfaces face {np.degrees(np.arccos(up[2])):.0f} degrees away from it"
        remedy = "Give --up={:.3f},{:.3f},{:.3f} to look at them squarely, or --up z to keep the frame".format(*up)
        raise InputError(selection.result.location, cause, remedy)


def other_up(normals: np.ndarray) -> np.ndarray | None:
    """The way that most normals [N, 3] face, if that is plainly not z."""
    up = normals.mean(axis=0, dtype=np.float64)
    if np.linalg.norm(up) < 0.3 or up[2] > np.linalg.norm(up) * np.cos(np.radians(40)):
        return None
    for sharpness in (2, 5, 10, 20, 40):
        up = np.exp(sharpness * (normals @ up / np.linalg.norm(up) - 1)) @ normals
    up /= np.linalg.norm(up)
    return up if up[2] < np.cos(np.radians(30)) else None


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

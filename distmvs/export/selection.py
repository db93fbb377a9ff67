"""The points that an export covers, in the frame that it is written in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from distmvs.errors import InputError
from distmvs.planning.output import Output
from distmvs.result import PointPart, Result
from distmvs.scene.georeference import Georeference, convert
from distmvs.store.arrow import as_numpy
from distmvs.store.points import NORMAL, POSITION

Points = dict[str, np.ndarray]  # the store's columns, each [N]

_LATTICE = np.array(list(product((0, 0.5, 1), repeat=3)))
_BEND = 0.002  # of a box's size: more than a conversion bends it between the lattice's points


def stacked(points: Points, names: Sequence[str] = POSITION) -> np.ndarray:
    return np.stack([points[name] for name in names], axis=1)


@dataclass(frozen=True, eq=False)
class Selection:
    """Small enough to send with each task."""

    result: Result
    crs: str | None  # of the export
    rotation: np.ndarray | None  # [3, 3] from the scene to the export, where a scene without a CRS is stood upright
    clip: Output  # its box and polygon, in the export's frame

    @property
    def moves_points(self) -> bool:
        return self.rotation is not None or self.result.crs not in (None, self.crs)

    @property
    def spacing(self) -> float:
        """The typical distance between points, in the export's unit."""
        if not self.moves_points:
            return self.result.point_spacing
        middle = self.result.bounds.mean(axis=0)
        ends = self.placed(np.array([middle, middle + np.array([self.result.point_spacing, 0, 0])]))
        return float(np.linalg.norm(ends[1] - ends[0]))

    def offset_for_float32(self) -> np.ndarray:
        """A round point [3] to subtract, for programs that work in single precision. The same for any part of a run."""
        return round_offset(self.boxes_of(self.result.parts).mean(axis=1), self.spacing)

    def placed(self, xyz: np.ndarray) -> np.ndarray:
        """Stored points [N, 3] in the export's frame."""
        return self._moved(xyz, self.result.crs, inwards=True)

    def from_camera_frame(self, xyz: np.ndarray) -> np.ndarray:
        return self._moved(xyz, self.result.camera_crs, inwards=True)

    def to_camera_frame(self, xyz: np.ndarray) -> np.ndarray:
        return self._moved(xyz, self.result.camera_crs, inwards=False)

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        """Which points [N, 3] of the export's frame lie in its box and polygon."""
        return self.clip.place(xyz, xyz)[0]

    def boxes_of(self, parts: Sequence[PointPart]) -> np.ndarray:
        """[P, 2, 3] in the export's frame, each holding all of a part's points."""
        boxes = np.array([(part.low, part.high) for part in parts])
        if not self.moves_points:
            return boxes
        return _around(self.placed(_lattices(boxes).reshape(-1, 3)).reshape(len(boxes), -1, 3))

    def parts(self) -> PlacedParts:
        parts = self.result.parts
        boxes = self.boxes_of(parts)
        if not np.isfinite(boxes).all():
            raise InputError("--crs", "cannot show the place of this scene", "Choose a CRS for its region")
        if self.clip.box:
            low, high = np.reshape(self.clip.box, (2, -1))
            boxes[:, 0, : len(low)] = np.maximum(boxes[:, 0, : len(low)], low)
            boxes[:, 1, : len(low)] = np.minimum(boxes[:, 1, : len(low)], high)
        kept = (boxes[:, 0] <= boxes[:, 1]).all(axis=1)
        if self.clip.polygon:
            kept &= self.clip.touches(_lattices(boxes))
        if not kept.any():
            raise self.empty()
        return PlacedParts([parts[index] for index in np.flatnonzero(kept)], boxes[kept])

    def empty(self) -> InputError:
        """The error for an export with nothing in it."""
        corners = self.placed(_lattices(self.result.bounds))
        extent = ",".join(f"{value:.10g}" for value in np.r_[corners.min(axis=0), corners.max(axis=0)].round(3))
        subject = "The box or polygon" if self.clip.is_clipped else self.result.location
        return InputError(subject, "holds nothing to export", f"In the export's coordinates, the cloud spans {extent}")

    def read(self, part: PointPart, columns: Iterable[str] | None = None) -> Points:
        """Positions, and the other columns asked for."""
        box = None
        if self.clip.box and not self.moves_points:
            box = np.reshape(self.clip.box, (2, -1))
        points = self._read(part, box, columns)
        return _subset(points, self.holds(stacked(points))) if self.clip.is_clipped else points

    def read_box(self, parts: Sequence[PointPart], box: np.ndarray, columns: Iterable[str]) -> Points:
        """All points in a box [2, 3] of the export's frame, in the order of the store, and not clipped."""
        stored_box = box
        if self.moves_points:
            stored_box = _around(self._moved(_lattices(box), self.result.crs, inwards=False))
        pieces = [self._read(part, stored_box, columns) for part in parts]
        points = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        if not self.moves_points:
            return points
        xyz = stacked(points)
        return _subset(points, ((xyz >= box[0]) & (xyz <= box[1])).all(axis=1))

    def _read(self, part: PointPart, box: np.ndarray | None, columns: Iterable[str] | None) -> Points:
        if box is not None and all(box[0] <= part.low[: len(box[0])]) and all(box[1] >= part.high[: len(box[0])]):
            box = None
        if columns is not None:
            turned = NORMAL if self.moves_points and set(columns) & set(NORMAL) else ()
            columns = list(dict.fromkeys([*POSITION, *columns, *turned]))
        table = self.result.read_part(part, box, columns)
        points = {name: as_numpy(table[name]) for name in table.column_names}
        if self.moves_points:
            points |= self._placed_columns(points)
        return points

    def _placed_columns(self, points: Points) -> Points:
        if "nx" not in points:
            return dict(zip(POSITION, self.placed(stacked(points)).T, strict=True))
        xyz, normal = stacked(points), stacked(points, NORMAL)
        if self.rotation is not None:
            xyz, normal = self.placed(xyz), normal @ self.rotation.T.astype(np.float32)
        else:
            _, xyz, normal = Output(Georeference(str(self.result.crs), str(self.crs), "")).place(xyz, normal)
        return dict(zip((*POSITION, *NORMAL), (*xyz.T, *normal.T), strict=True))

    def _moved(self, xyz: np.ndarray, other_crs: str | None, inwards: bool) -> np.ndarray:
        if self.rotation is not None:
            return xyz @ (self.rotation.T if inwards else self.rotation)
        if other_crs is None or self.crs is None:
            return xyz
        return convert(xyz, other_crs, self.crs) if inwards else convert(xyz, self.crs, other_crs)


@dataclass(frozen=True, eq=False)
class PlacedParts:
    parts: list[PointPart]
    boxes: np.ndarray  # [P, 2, 3] in the export's frame; each holds its part's selected points

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.boxes[:, 0].min(axis=0), self.boxes[:, 1].max(axis=0)])

    def by_cell(self, size: float, halo: float, axes: int) -> dict[tuple[int, ...], list[PointPart]]:
        """For each square or cube of a grid anchored at the origin, the parts that come within `halo` of it."""
        spans = np.floor((self.boxes[..., :axes] + np.array([[-halo], [halo]])) / size).astype(np.int64)
        cells: dict[tuple[int, ...], list[PointPart]] = {}
        for part, (low, high) in zip(self.parts, spans.tolist(), strict=True):
            for cell in product(*(range(first, last + 1) for first, last in zip(low, high, strict=True))):
                cells.setdefault(cell, []).append(part)
        return dict(sorted(cells.items()))


def round_offset(places: np.ndarray, spacing: float) -> np.ndarray:
    """[3] near the middle of places [N, 3], but zero along the axes on which float32 is fine enough there."""
    middle, unit = np.median(places, axis=0), 10.0 ** np.ceil(np.log10(100 * spacing))
    return np.where(np.abs(middle) > 2**16 * spacing, np.rint(middle / unit) * unit, 0)


def _subset(points: Points, keep: np.ndarray) -> Points:
    return points if keep.all() else {name: values[keep] for name, values in points.items()}


def _lattices(boxes: np.ndarray) -> np.ndarray:
    """Boxes [..., 2, 3] to points [..., 27, 3] that span them."""
    return boxes[..., :1, :] + _LATTICE * np.diff(boxes, axis=-2)


def _around(points: np.ndarray) -> np.ndarray:
    """Converted lattices [..., 27, 3] to boxes [..., 2, 3] that hold all that lay between their points."""
    low, high = points.min(axis=-2), points.max(axis=-2)
    margin = _BEND * (high - low).max(axis=-1, keepdims=True)
    return np.stack([low - margin, high + margin], axis=-2)

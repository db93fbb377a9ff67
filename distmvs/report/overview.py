"""An even sample of a cloud, small enough to draw at once. A large run stores it, so that it is made only once."""

from __future__ import annotations

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distmvs.export.frame import other_up, upright
from distmvs.export.selection import Points, stacked
from distmvs.export.workers import Workers
from distmvs.result import PointPart, Result
from distmvs.scene.georeference import convert, parse_crs
from distmvs.store import layout
from distmvs.store.arrow import as_numpy, as_table, required
from distmvs.store.points import COLOUR, POSITION, SCHEMA

FILE = "overview.parquet"
POINTS = 500_000
STORED_FROM = 10_000_000  # points; a smaller cloud is sampled again in about a second

_VERSION = 1
_KEY = b"distmvs.overview"
_SCHEMA = required(**{name: SCHEMA.field(name).type for name in (*POSITION, *COLOUR, "views")})


@dataclass(frozen=True, eq=False)
class Overview:
    result: Result
    xyz: np.ndarray  # [N, 3] float64
    rgb: np.ndarray  # [N, 3] uint8
    views: np.ndarray  # [N] uint8

    @classmethod
    def of(cls, result: Result, workers: Workers, store: bool = False) -> Overview:
        stamp = layout.fingerprint(_VERSION, POINTS, [part.path for part in result.parts]).encode()
        points = _read(result, stamp)
        if points is None:
            pieces = list(workers.run("Overview", partial(_sample, result, POINTS / result.point_count), result.parts))
            points = {name: np.concatenate([piece[name] for piece in pieces]) for name in _SCHEMA.names}
            if store and result.point_count >= STORED_FROM:
                _store(result, points, stamp)
        return cls(result, stacked(points), stacked(points, COLOUR), points["views"])

    @cached_property
    def camera_centres(self) -> np.ndarray:
        """[V, 3] in the points' frame, in the order of `result.views`."""
        return self.from_camera_frame(np.reshape([view.camera.centre for view in self.result.views.values()], (-1, 3)))

    def from_camera_frame(self, xyz: np.ndarray) -> np.ndarray:
        crs = self.result.crs
        return convert(xyz, self.result.camera_crs or crs, crs) if crs else xyz

    @cached_property
    def axes(self) -> np.ndarray:
        """[3, 3] whose rows are the right, the top and the front of a picture from above."""
        if self.result.crs:
            if not parse_crs(self.result.crs, "the CRS").is_geocentric:
                return np.eye(3)
            up = self.xyz[0] / np.linalg.norm(self.xyz[0])
            east = np.array([-up[1], up[0], 0]) / np.hypot(*up[:2])
            return np.array([east, np.cross(up, east), up])
        rotations = np.array([view.camera.rotation for view in self.result.views.values()])
        backward, top = -rotations[:, 2], -rotations[:, 1].mean(axis=0)
        if top[2] > 0.5 or (up := other_up(backward)) is None:
            return np.eye(3)
        if np.linalg.norm(top) > 0.7 and np.linalg.norm(right := np.cross(top, up)) > 0.5:  # photos held upright
            right /= np.linalg.norm(right)
            return np.array([right, np.cross(up, right), up])
        return np.eye(3) if (turned := upright(up)) is None else turned


def _sample(result: Result, share: float, part: PointPart) -> Points:
    """Points are stored along a space-filling curve, so every so many of them are an even sample."""
    table = result.read_part(part, columns=_SCHEMA.names)
    count = min(round(share * len(table)), len(table))
    rows = ((np.arange(count) + 0.5) * len(table) / max(count, 1)).astype(np.intp)
    return {name: as_numpy(table[name]).take(rows) for name in _SCHEMA.names}


def _read(result: Result, stamp: bytes) -> Points | None:
    """None if it is missing, damaged or of other points."""
    with suppress(OSError, pa.ArrowException):
        file = pq.ParquetFile(pa.BufferReader((result.location / FILE).read_bytes()), page_checksum_verification=True)
        if (file.schema_arrow.metadata or {}).get(_KEY) == stamp:
            table = file.read()
            return {name: as_numpy(table[name]) for name in _SCHEMA.names}
    return None


def _store(result: Result, points: Points, stamp: bytes) -> None:
    data, table = io.BytesIO(), as_table(points, _SCHEMA.with_metadata({_KEY: stamp}))
    pq.write_table(table, data, compression="zstd", use_dictionary=False, write_page_checksum=True)
    (result.location / FILE).publish(data.getvalue())

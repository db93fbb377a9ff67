"""Which points a viewer needs from where it stands, and their loading."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distmvs.cache import ByteCache
from distmvs.result import Result
from distmvs.store.arrow import as_numpy
from distmvs.store.points import COLOUR, POSITION

POINT_BUDGET = 2_500_000  # in one browser, besides the overview
_MOST_PARTS = 16  # read for one standpoint
_CHUNKS = 4  # along each side of a part
_PIXELS_PER_POINT = 1.5  # along a line


class Standpoint(NamedTuple):
    eye: np.ndarray  # [3] in the world
    forward: np.ndarray  # [3] unit
    half_angle: float  # to the corners of the window
    focal: float  # in its pixels

    def distances(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """To the near side of each ball, or infinity if it is out of sight."""
        offsets = centres - self.eye
        distance = np.maximum(np.linalg.norm(offsets, axis=1), 1e-30)
        angle = np.arccos((offsets @ self.forward / distance).clip(-1, 1))
        in_sight = (distance < radii) | (angle - np.arcsin((radii / distance).clip(0, 1)) < self.half_angle)
        return np.where(in_sight, np.maximum(distance - radii / 2, radii / 8 + 1e-30), np.inf)


@dataclass(frozen=True, eq=False)
class Chunk:
    """A box of a part's points, shuffled, so that the first so many are a sample of all."""

    name: str
    centre: np.ndarray  # [3] in the world
    radius: float
    offsets: np.ndarray  # [N, 3] float32, from the centre
    rgb: np.ndarray  # [N, 3] uint8

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.rgb.nbytes


class Piece(NamedTuple):
    chunk: Chunk
    points: int  # how many of its points to show
    spacing: float  # between those, in world units


class Detail:
    def __init__(self, result: Result, overview_spacing: float) -> None:
        self._result, self._overview_spacing = result, overview_spacing
        boxes = np.array([(part.low, part.high) for part in result.parts])
        self._centres, self._radii = boxes.mean(axis=1), np.linalg.norm(boxes[:, 1] - boxes[:, 0], axis=1) / 2
        self._cache = ByteCache(1 << 30)

    def pieces(self, standpoint: Standpoint) -> Iterator[Piece]:
        """What would add to the overview, the nearest first. Counts change by factors of four, so seldom."""
        spacing, budget = self._result.point_spacing, POINT_BUDGET
        per_distance = _PIXELS_PER_POINT / standpoint.focal
        reach = self._overview_spacing / 1.5 / per_distance
        distances = standpoint.distances(self._centres, self._radii)
        for index in np.argsort(distances)[:_MOST_PARTS].tolist():
            if distances[index] > reach:
                return
            chunks = self._cache.get(index, partial(self._read, index))
            away = standpoint.distances(np.array([c.centre for c in chunks]), np.array([c.radius for c in chunks]))
            for nearest in np.argsort(away)[: np.count_nonzero(away <= reach)]:
                thinning = 2 ** max(round(np.log2(away[nearest] * per_distance / spacing)), 0)
                count = len(chunks[nearest].rgb) // thinning**2
                if (budget := budget - count) < 0:
                    return
                if count:
                    yield Piece(chunks[nearest], count, spacing * thinning)

    def _read(self, index: int) -> list[Chunk]:
        part = self._result.parts[index]
        table = self._result.read_part(part, columns=(*POSITION, *COLOUR))
        size = float(np.subtract(part.high, part.low).max()) / _CHUNKS * 1.001 or 1.0
        axes = [(as_numpy(table[name]) - low).astype(np.float32) for name, low in zip(POSITION, part.low, strict=True)]
        boxes = sum((values / size).astype(np.uint8) * _CHUNKS**axis for axis, values in enumerate(axes))
        xyz, rgb = np.stack(axes, axis=1), np.stack([as_numpy(table[name]) for name in COLOUR], axis=1)
        chunks, rng = [], np.random.default_rng(index)
        for box in np.flatnonzero(np.bincount(boxes)).tolist():
            rows = rng.permutation(np.flatnonzero(boxes == box))
            points = xyz.take(rows, axis=0)
            centre = points[:1000].mean(axis=0)
            points -= centre
            radius = float(np.sqrt(np.einsum("ij,ij->i", points, points).max()))
            chunks.append(Chunk(f"{index}-{box}", np.add(part.low, centre), radius, points, rgb.take(rows, axis=0)))
        return chunks

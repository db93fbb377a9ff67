"""The top surface of a cloud on a grid, a tile at a time. Tiles have halos, so they join without seams."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from distmvs.errors import InputError
from distmvs.export.frame import require_z_up
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.result import PointPart

TILE_CELLS = 1024

# In cells, or in point spacings where those are larger.
_GAP = 2  # points this far apart are one surface
_STEP = 3  # so are heights this far apart
_STRAY_SIDE = 7  # a patch of less than this squared that joins nothing else is stray
_HOLE_RADIUS = 10  # a hole too narrow for a disc of this radius is filled
_HALO = 96

_LEAST_UPWARD = 0.2  # of a normal's z: walls have no height of their own
_COARSER = 4
_NO_CODE = -32768


class Tile(NamedTuple):
    column: int  # in tiles from the origin, eastwards
    row: int  # northwards
    parts: list[PointPart]


@dataclass(frozen=True, eq=False)
class HeightGrid:
    """Pixels are anchored at the origin. Larger ones than the points' spacing are made up of cells of about that."""

    selection: Selection
    resolution: float
    cells_per_pixel: int
    spacing: float  # of the points, or the cells' size if that is larger

    @classmethod
    def of(cls, selection: Selection, options: ExportOptions) -> HeightGrid:
        if options.up is None:
            require_z_up(selection)
        spacing = selection.spacing
        resolution = options.resolution or float(f"{spacing:.2g}")
        if not spacing / 8 <= resolution <= spacing * 512:
            cause = f"is {resolution:g}, and a pixel of the photos covers {spacing:.3g}"
            raise InputError("--resolution", cause, f"Give from {spacing / 7.9:.3g} to {spacing * 500:.3g}")
        cells = max(round(resolution / spacing), 1)
        return cls(selection, resolution, cells, max(spacing, resolution / cells))

    @property
    def tile_pixels(self) -> int:
        return TILE_CELLS // self.cells_per_pixel

    @property
    def hole_pixels(self) -> int:
        return self._cells(_HOLE_RADIUS) // self.cells_per_pixel

    def tiles(self) -> list[Tile]:
        cells = self.selection.parts().by_cell(self.tile_pixels * self.resolution, _HALO * self.spacing, axes=2)
        return [Tile(column, row, parts) for (column, row), parts in cells.items()]

    def positions(self, tile: Tile, heights: np.ndarray, where: np.ndarray) -> np.ndarray:
        """[N, 3] of the centres of the tile's pixels that are set in `where`."""
        rows, columns = np.nonzero(where)
        x = (tile.column * self.tile_pixels + columns + 0.5) * self.resolution
        y = ((tile.row + 1) * self.tile_pixels - rows - 0.5) * self.resolution
        return np.stack([x, y, heights[where]], axis=1)

    def heights(self, tile: Tile) -> np.ndarray:
        """[H, W] float32, north at the top, NaN where there is no surface."""
        count, halo, size = self.cells_per_pixel, self._cells(_HALO), self.resolution / self.cells_per_pixel
        inner = self.tile_pixels * count
        side, first = inner + 2 * halo, np.array([tile.column, tile.row]) * inner - halo
        levels = self.selection.boxes_of(tile.parts)[..., 2]
        if (limits := self.selection.clip.box) and len(limits) == 6:
            levels = levels.clip(*limits[2::3])
        box = np.array([[*first * size, levels.min()], [*(first + side) * size, levels.max()]])
        points = self.selection.read_box(tile.parts, box, ["nz"])
        upward = np.flatnonzero(points["nz"] > _LEAST_UPWARD)
        if not upward.size:
            return np.full((self.tile_pixels,) * 2, np.nan, np.float32)
        columns, rows = (
            (np.floor(points[name].take(upward) / size) - start).clip(0, side - 1).astype(np.intp)
            for name, start in zip("xy", first, strict=True)
        )
        rows, z = side - 1 - rows, points["z"].take(upward)
        surface, covered = self._surface(rows * side + columns, z, side, self.spacing)
        surface[~covered] = np.nan
        self._add_sparse_ground(surface, rows, columns, z, (-first[1] - side, first[0]))
        surface = surface[halo:-halo, halo:-halo]
        if count > 1:
            surface = _block_medians(surface, count)
        if self.selection.clip.is_clipped:
            known = ~np.isnan(surface)
            known[known] = self.selection.holds(self.positions(tile, surface, known))
            surface = np.where(known, surface, np.nan)
        return np.ascontiguousarray(surface)

    def _cells(self, spacings: float) -> int:
        return round(spacings * self.spacing * self.cells_per_pixel / self.resolution)

    def _add_sparse_ground(
        self, surface: np.ndarray, rows: np.ndarray, columns: np.ndarray, z: np.ndarray, corner: tuple[int, int]
    ) -> None:
        """Far from the cameras, points lie too far apart to join up. Those are tried again on a coarser grid.

        `corner` is the surface's first row and column in the whole raster.
        """
        side = len(surface)
        left_over = np.flatnonzero(np.isnan(surface).take(rows * side + columns))
        if not left_over.size:
            return
        top, left = (start % _COARSER for start in corner)
        coarse_side = side // _COARSER + 2
        cell = (rows + top) // _COARSER * coarse_side + (columns + left) // _COARSER
        spacing = _COARSER * self.spacing
        coarse, covered = self._surface(cell, z, coarse_side, spacing)
        cell = cell[left_over]
        fitting = np.zeros(coarse.shape, np.uint8)
        fitting.put(cell[covered.take(cell) & (np.abs(z[left_over] - coarse.take(cell)) < _STEP * spacing)], 1)
        covered &= cv2.dilate(fitting, np.ones((2 * self._cells(_GAP) + 3,) * 2, np.uint8)) > 0

        def enlarged(image: np.ndarray, how: int) -> np.ndarray:
            return cv2.resize(image, None, fx=_COARSER, fy=_COARSER, interpolation=how)[top:, left:][:side, :side]

        wanted = np.isnan(surface) & enlarged(covered.view(np.uint8), cv2.INTER_NEAREST).view(bool)
        np.copyto(surface, enlarged(coarse, cv2.INTER_LINEAR), where=wanted)

    def _surface(self, cell: np.ndarray, z: np.ndarray, side: int, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """Heights [side, side] and where they hold, from each point's cell [N] and height [N]."""
        step = _STEP * spacing
        top = np.full(side * side, -np.inf)
        np.maximum.at(top, cell, z)
        for rounds_left in (3, 2, 1, 0):  # taking off stray points may bare others, or the ground
            stray = self._stray(top.reshape(side, side), step).ravel()
            below = np.flatnonzero(stray.take(cell))
            below = below[z[below] < top[cell[below]] - step]
            top[stray] = -np.inf
            if not (below.size and rounds_left):
                break
            np.maximum.at(top, cell[below], z[below])
        in_top_layer = np.abs(top.take(cell) - z - step / 2) <= 0.501 * step
        counts = np.bincount(cell, in_top_layer, len(top)).reshape(side, side)
        sums = np.bincount(cell, z * in_top_layer, len(top)).reshape(side, side)
        return _filled((sums / np.maximum(counts, 1)).astype(np.float32), counts > 0, self._cells(_HOLE_RADIUS), step)

    def _stray(self, top: np.ndarray, step: float) -> np.ndarray:
        known = top > -np.inf
        if not known.any():
            return known
        quarters = np.floor(top[known] * (4 / step))
        codes = np.full(top.shape, _NO_CODE, np.int16)
        codes[known] = (quarters - np.floor(np.median(quarters[::64]))).clip(-32000, 32000)
        codes = np.where(known, codes, cv2.dilate(codes, np.ones((self._cells(_GAP) | 1,) * 2, np.uint8)))
        cv2.filterSpeckles(codes, _NO_CODE, self._cells(_STRAY_SIDE) ** 2, 4)
        return known & (codes == _NO_CODE)


def nearest_known(image: np.ndarray, known: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's nearest known value, and which pixels are known or lie in a hole too narrow for a disc."""
    distance, label = cv2.distanceTransformWithLabels(
        (~known).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    covered = cv2.distanceTransform((distance <= radius).view(np.uint8), cv2.DIST_L2, 5) > radius
    return image[known].take(label - 1, axis=0), covered | known


def _filled(heights: np.ndarray, known: np.ndarray, radius: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """A hole takes the nearest height, which keeps the edges of roofs, and is smoothed wherever no edge is near."""
    if not known.any():
        return heights, known
    filled, covered = nearest_known(heights, known, radius)
    square = np.ones((5, 5), np.uint8)
    is_smooth = ~known & (cv2.morphologyEx(filled, cv2.MORPH_GRADIENT, square) < 2 * step)
    for _ in range(4):
        cv2.copyTo(cv2.blur(filled, square.shape), is_smooth.view(np.uint8), filled)
    return cv2.medianBlur(filled, 3), covered


def _block_medians(cells: np.ndarray, count: int) -> np.ndarray:
    """Of each square of `count` cells a side that has heights in half of them or more."""
    side = len(cells) // count
    blocks = np.sort(cells.reshape(side, count, side, count).swapaxes(1, 2).reshape(side, side, -1))
    known = np.count_nonzero(~np.isnan(blocks), axis=-1, keepdims=True)
    middle = np.take_along_axis(blocks, np.concatenate([(known - 1) // 2, known // 2], axis=-1), axis=-1).mean(axis=-1)
    return np.where(2 * known[..., 0] >= count**2, middle, np.float32(math.nan))

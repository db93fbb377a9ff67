"""The digital surface model."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from distmvs.export.geotiff import NO_HEIGHT, Patch, write_cog
from distmvs.export.heights import HeightGrid, Tile
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.export.workers import Workers


def write(path: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    grid = HeightGrid.of(selection, options)
    return write_cog(path, grid, workers.run("Tiles", partial(_patch, grid), grid.tiles()))


def _patch(grid: HeightGrid, tile: Tile) -> Patch | None:
    heights = grid.heights(tile)
    known = ~np.isnan(heights)
    return Patch.of(grid, tile, np.where(known, heights, np.float32(NO_HEIGHT))[None], known)

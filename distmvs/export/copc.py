"""Cloud-optimised point clouds: LAZ whose chunks are the nodes of an octree (https://copc.io)."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import laspy
import numpy as np

from distmvs.export.laz import Grid, LazFile, read_rows
from distmvs.export.octree import Key, Node, Octree
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.export.workers import Workers

_INFO = struct.Struct("<5d2Q2d88x")  # centre, half size, spacing, the root page's offset and size, GPS times
_ENTRY = struct.Struct("<4iQ2i")  # key, offset, bytes, points
_EXTENDED_RECORD = struct.Struct("<2x16sHQ32s")
_POINTS_AT_A_TIME = 1_000_000


def write(path: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    parts = selection.parts()
    grid = Grid.around(parts, selection)
    tree = Octree(grid.bits, path.parent, workers)
    nodes = tree.nodes(read_rows(selection, parts, grid, workers), sum(part.points for part in parts.parts))
    info = laspy.VLR("copc", 1, "COPC info", bytes(_INFO.size))
    counts: dict[Key, int] = {}
    with path.open("w+b") as file:
        laz = LazFile(file, grid, selection.crs, info)
        for group in _grouped(nodes):
            laz.add_chunks([rows for _, rows in group])
            counts |= {key: len(rows) for key, rows in group}
        if not counts:
            raise selection.empty()
        laz.finish_points()
        page = _hierarchy(counts, laz.header.offset_to_point_data + 8, laz.chunk_sizes())
        laz.header.start_of_first_evlr, laz.header.number_of_evlrs = file.seek(0, io.SEEK_END), 1
        file.write(_EXTENDED_RECORD.pack(b"copc", 1000, len(page), b"COPC hierarchy"))
        side = tree.side * grid.scale
        centre = grid.offset + (side - grid.scale) / 2  # half a step down, so that no point lies on a node's face
        info.record_data = _INFO.pack(*centre, side / 2, side / 2**tree.voxel_bits, file.tell(), len(page), 0, 0)
        file.write(page)
        laz.write_header()
    return f"{laz.header.point_count:,} points on {max(counts).level + 1} levels, in steps of {grid.scale:g}"


def _grouped(nodes: Iterable[Node]) -> Iterator[list[Node]]:
    """Enough nodes at a time to keep all cores compressing."""
    group, count = [], 0
    for node in nodes:
        group.append(node)
        count += len(node[1])
        if count >= _POINTS_AT_A_TIME:
            yield group
            group, count = [], 0
    if group:
        yield group


def _hierarchy(counts: dict[Key, int], start: int, sizes: list[int]) -> bytes:
    """Nodes without points are listed too, where readers pass through them."""
    entries = {key.above(level): (0, 0, 0) for key in counts for level in range(key.level)}
    offsets = (start + np.cumsum([0, *sizes[:-1]])).tolist()
    entries |= dict(zip(counts, zip(offsets, sizes, counts.values(), strict=True), strict=True))
    return b"".join(_ENTRY.pack(*key, *entry) for key, entry in sorted(entries.items()))

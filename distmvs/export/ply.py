"""Binary PLY."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from distmvs.export.options import ExportOptions
from distmvs.export.selection import Points, Selection
from distmvs.export.workers import Workers
from distmvs.store.points import COLOUR, NORMAL, POSITION

VERTEX = np.dtype(
    [(name, "<f8") for name in POSITION]
    + [(name, "<f4") for name in NORMAL]
    + [(name, "u1") for name in COLOUR]
    + [("confidence", "<f4"), ("views", "u1")]
)

_TYPE_NAMES = {"<f8": "double", "<f4": "float", "|u1": "uchar"}
_BLOCK = 8192  # rows interleaved at a time, so that they stay in the processor's cache


def write(path: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    batches = workers.run("Points", selection.read, selection.parts().parts)
    count = write_cloud(
        path, VERTEX, chain.from_iterable(map(_in_blocks, batches)), [f"crs {selection.crs}"] if selection.crs else []
    )
    if not count:
        raise selection.empty()
    return f"{count:,} points"


def write_cloud(path: Path, vertex: np.dtype, batches: Iterable[np.ndarray], comments: Sequence[str] = ()) -> int:
    with path.open("wb") as file:
        file.write(header(vertex, 0, comments))
        count = sum(file.write(rows.view(np.uint8).data) for rows in batches) // vertex.itemsize
        file.seek(0)
        file.write(header(vertex, count, comments))
    return count


def header(vertex: np.dtype, vertices: int, comments: Sequence[str], faces: int | None = None) -> bytes:
    """Of one length for any number of vertices, so that it can be written before that is known."""
    lines = ["ply", "format binary_little_endian 1.0", "comment made by distmvs" + " " * (20 - len(str(vertices)))]
    lines += [f"comment {' '.join(comment.split())}" for comment in comments]
    lines.append(f"element vertex {vertices}")
    lines += [f"property {_TYPE_NAMES[vertex[name].str]} {name}" for name in vertex.names or ()]
    if faces is not None:
        lines += [f"element face {faces}", "property list uchar uint vertex_indices"]
    return "\n".join([*lines, "end_header", ""]).encode("ascii", "replace")


def interleaved(columns: Points, row: np.dtype) -> np.ndarray:
    """Rows [N] from columns by name. Fields without a column are zero."""
    rows = np.zeros(len(next(iter(columns.values()))), row)
    pairs = [(rows[name], columns[name]) for name in row.names or () if name in columns]
    for start in range(0, len(rows), _BLOCK):
        for field, column in pairs:
            field[start : start + _BLOCK] = column[start : start + _BLOCK]
    return rows


def _in_blocks(points: Points) -> Iterator[np.ndarray]:
    """Small blocks reuse their memory. Fresh pages for a whole part would cost as much as decoding it."""
    for start in range(0, len(points["x"]), 2 * _BLOCK):
        yield interleaved({name: values[start : start + 2 * _BLOCK] for name, values in points.items()}, VERTEX)

"""Fused points as Parquet: a file per cell, or several for a crowded one, in row groups that are compact in space."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from distmvs.store.arrow import as_numpy, as_table, required
from distmvs.store.draft import Finished
from distmvs.store.objects import StoredObject
from distmvs.store.table_file import TableFile, TableWriter

Cell = tuple[int, int, int]  # covers [index, index + 1) times the cell size on each axis

NORMAL_STEPS = 1024
CONFIDENCE_STEPS = 128

POSITION = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")
COLOUR = ("red", "green", "blue")

SCHEMA = required(
    **dict.fromkeys(POSITION, pa.float64()),
    **dict.fromkeys(NORMAL, pa.float32()),
    **dict.fromkeys(COLOUR, pa.uint8()),
    confidence=pa.float32(),
    views=pa.uint8(),
)

# One point on its way from its view to its cell, with the normal and the confidence counted in steps.
ROW = np.dtype(
    [(name, "<f8") for name in POSITION]
    + [(name, "<i2") for name in NORMAL]
    + [(name, "u1") for name in (*COLOUR, "confidence", "views")]
)

_OPTIONS = {
    "compression": "zstd",
    "compression_level": -1,
    "use_dictionary": False,
    "column_encoding": dict.fromkeys((*POSITION, *NORMAL, "confidence"), "BYTE_STREAM_SPLIT")
    | dict.fromkeys((*COLOUR, "views"), "DELTA_BINARY_PACKED"),
    "write_statistics": list(POSITION),
}


def encode_points(groups: Iterable[np.ndarray], path: str) -> tuple[Finished, dict[str, Any]]:
    """From rows [N] of ROW per row group. Returns the object and its record: the count and the bounds."""
    writer = TableWriter(SCHEMA, **_OPTIONS)
    boxes, count = [], 0
    for rows in groups:
        columns = {name: np.ascontiguousarray(rows[name]) for name in POSITION}
        columns |= {name: rows[name] * np.float32(1 / NORMAL_STEPS) for name in NORMAL}
        columns |= {name: rows[name] for name in (*COLOUR, "views")}
        columns["confidence"] = rows["confidence"] * np.float32(1 / CONFIDENCE_STEPS)
        boxes.append([float(bound(columns[name])) for bound in (np.min, np.max) for name in POSITION])
        writer.add_group(as_table(columns, SCHEMA), boxes[-1])
        count += len(rows)
    record = {"points": count, "low": np.min(boxes, axis=0)[:3].tolist(), "high": np.max(boxes, axis=0)[3:].tolist()}
    return writer.finish(path, record), record


def read_points(stored: StoredObject, box: np.ndarray | None, columns: Collection[str] | None) -> pa.Table:
    """The points in a box [2, 3], its faces included. Fetches only the row groups that it touches."""
    file = TableFile(stored)
    if box is None:
        return file.read(range(len(file.labels)), columns)
    boxes = np.reshape(file.labels, (-1, 2, 3))
    groups = np.flatnonzero(((boxes[:, 0] <= box[1]) & (boxes[:, 1] >= box[0])).all(axis=1)).tolist()
    wanted = list(SCHEMA.names if columns is None else columns)
    table = file.read(groups, list(dict.fromkeys([*wanted, *POSITION])))
    inside = np.ones(len(table), bool)
    for name, low, high in zip(POSITION, *box, strict=True):
        values = as_numpy(table[name])
        inside &= (values >= low) & (values <= high)
    return as_table({name: as_numpy(table[name])[inside] for name in wanted}, table.select(wanted).schema)

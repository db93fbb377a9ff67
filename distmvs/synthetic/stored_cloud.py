"""A run's store made straight from points, to test and time what reads runs without reconstructing anything."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from distmvs.fusion.cells import as_rows, compact_groups, split_by_cell
from distmvs.location import Location
from distmvs.result import Result, open_result
from distmvs.store import layout
from distmvs.store.manifest import Manifest, publish_index
from distmvs.store.objects import checksum
from distmvs.store.points import POSITION, encode_points


def store_cloud(
    out: str | Path,
    batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
    spacing: float,
    cell_size: float,
    crs: str | None = None,
) -> Result:
    """From batches of positions, normals and colours, each [N, 3]. The run has no views."""
    location, lines, rng = Location.of(out), [], np.random.default_rng(0)
    layout.claim(location)
    for xyz, normal, rgb in batches:
        rows = as_rows(xyz, normal, rgb, rng.uniform(0.5, 1, len(xyz)), rng.integers(2, 7, len(xyz)))
        for cell, piece in split_by_cell(rows, cell_size):
            path = layout.object_path(layout.POINTS, checksum(piece.view(np.uint8).data))
            data, record = encode_points(compact_groups([piece]), path)
            (location / path).publish(data)
            corners = zip(
                (f"{end}_{axis}" for end in ("min", "max") for axis in POSITION),
                record["low"] + record["high"],
                strict=True,
            )
            lines.append(
                {"path": path, "cell": cell, "points": len(piece), "bytes": (location / path).size(), **dict(corners)}
            )
    summary: dict[str, object] = {
        "points": sum(line["points"] for line in lines),
        "views": 0,
        "left_out": {},
        "camera_crs": crs,
        "heights": None,
    }
    nothing = publish_index(location, [])
    Manifest("synthetic", nothing, publish_index(location, lines), nothing, cell_size, spacing, crs, summary).publish(
        location
    )
    return open_result(location)

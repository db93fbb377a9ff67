"""A COLMAP dense workspace, as its image_undistorter, patch_match_stereo and stereo_fusion would leave it."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from distmvs.export import ply
from distmvs.export.colmap_model import write_model
from distmvs.export.destination import name_inside
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection, round_offset, stacked
from distmvs.export.views import cached_depth, clipped_map, look_up, read_photo, sample_map
from distmvs.export.workers import Workers
from distmvs.planning.output import Output
from distmvs.result import PointPart, StoredView
from distmvs.scene.georeference import Georeference
from distmvs.store.points import COLOUR, NORMAL, POSITION

_VERTEX = np.dtype([(name, "<f4") for name in (*POSITION, *NORMAL)] + [(name, "u1") for name in COLOUR])
_SPARSE_POINTS_PER_VIEW = 500
_AGREEMENT = 0.005  # of depth, for a view to count as seeing a point


class _ViewFiles(NamedTuple):
    photo: bytes
    depth: bytes
    normal: bytes
    box: np.ndarray  # [2, 3] around what it sees, in the export's frame


class _Fused(NamedTuple):
    vertices: np.ndarray  # [N] of _VERTEX
    visibility: np.ndarray  # uint32: for each point, a count and that many indices of views
    sparse: np.ndarray  # [S] indices of the points that also go into the sparse model
    sightings: np.ndarray  # [O, 2]: an index into `sparse`, and a view's


def write(folder: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    result, parts = selection.result, selection.parts()
    all_views = list(result.views.values())
    offset = round_offset(np.array([view.camera.centre for view in all_views]), result.point_spacing)
    views, boxes = [], []
    made = workers.run("Views", partial(_view_files, selection, options.images), all_views)
    for files, view in zip(made, all_views, strict=True):
        if files:
            name = name_inside(view.name)
            _save(folder / "images" / name, files.photo)
            _save(folder / "stereo" / "depth_maps" / f"{name}.geometric.bin", files.depth)
            _save(folder / "stereo" / "normal_maps" / f"{name}.geometric.bin", files.normal)
            views.append(view)
            boxes.append(files.box)
    if not views:
        raise selection.empty()

    seen, tasks = np.array(boxes), []
    for part, box in zip(parts.parts, parts.boxes, strict=True):
        near = np.flatnonzero(((seen[:, 0] <= box[1]) & (seen[:, 1] >= box[0])).all(axis=1)).tolist()
        tasks.append((part, {index: views[index] for index in near}))
    stride = max(result.point_count // (_SPARSE_POINTS_PER_VIEW * len(all_views)), 1)
    fused = workers.run("Points", partial(_fused, selection, offset, stride), tasks)
    sparse: list[np.ndarray] = []
    sightings: list[np.ndarray] = []
    with (folder / "fused.ply.vis").open("wb") as visibility:

        def vertices() -> Iterator[np.ndarray]:
            earlier = 0
            for piece in fused:
                visibility.write(piece.visibility.data)
                sparse.append(piece.vertices[piece.sparse])
                sightings.append(piece.sightings + np.array([earlier, 0]))
                earlier += len(piece.sparse)
                yield piece.vertices

        visibility.seek(8)
        count = ply.write_cloud(folder / "fused.ply", _VERTEX, vertices())
        visibility.seek(0)
        visibility.write(struct.pack("<Q", count))
    if not count:
        raise selection.empty()

    _write_lists(folder, views, offset, np.concatenate(sparse), np.concatenate(sightings))
    _save(
        folder / "frame.json",
        json.dumps({"offset": offset.tolist(), "crs": result.camera_crs or selection.crs}).encode(),
    )
    stated = "; add {:.12g}, {:.12g}, {:.12g} to its coordinates".format(*offset) if offset.any() else ""
    return f"{len(views):,} views and {count:,} points{stated}"


def _write_lists(
    folder: Path, views: list[StoredView], offset: np.ndarray, sparse: np.ndarray, sightings: np.ndarray
) -> None:
    cameras = {
        str(name_inside(view.name)): replace(
            view.camera, translation=view.camera.rotation @ (offset - view.camera.centre)
        )
        for view in views
    }
    points, seen_by = sightings[np.argsort(sightings[:, 1], kind="stable")].T
    seen = np.split(points, np.searchsorted(seen_by, range(1, len(views))))
    columns = {name: sparse[name] for name in (*POSITION, *COLOUR)}
    write_model(folder / "sparse", cameras, stacked(columns).astype(np.float64), stacked(columns, COLOUR), seen)
    _save(folder / "stereo" / "fusion.cfg", "".join(f"{name}\n" for name in cameras).encode())
    _save(folder / "stereo" / "patch-match.cfg", "".join(f"{name}\n__auto__, 20\n" for name in cameras).encode())
    (folder / "stereo" / "consistency_graphs").mkdir()


def _save(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(data)


def _view_files(selection: Selection, images: str | None, view: StoredView) -> _ViewFiles | None:
    found = clipped_map(selection, view)
    xyz = selection.from_camera_frame(sample_map(found, 50_000).xyz)
    if not len(xyz):
        return None
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    margin = 0.02 * (high - low).max()
    camera, encoded = view.camera, io.BytesIO()
    photo = read_photo(view, max(camera.width, camera.height), images).resized(camera.width, camera.height)
    kind = Image.registered_extensions().get(name_inside(view.name).suffix.lower(), "PNG")
    Image.fromarray(photo.rgb).save(encoded, kind, **({"quality": 95} if kind == "JPEG" else {}))
    depth, normal = (
        b"%d&%d&%d&" % (camera.width, camera.height, len(planes)) + planes.astype("<f4").tobytes()
        for planes in (found.depth[None], found.normal.transpose(2, 0, 1))
    )
    return _ViewFiles(encoded.getvalue(), depth, normal, np.array([low - margin, high + margin]))


def _fused(
    selection: Selection, offset: np.ndarray, stride: int, task: tuple[PointPart, dict[int, StoredView]]
) -> _Fused:
    """The store keeps how many views agree on a point, so which they are is found again from the depth maps."""
    part, views = task
    points = selection.read(part, (*NORMAL, *COLOUR))
    xyz, normal = stacked(points), stacked(points, NORMAL)
    if selection.crs and selection.result.camera_crs:
        _, xyz, normal = Output(Georeference(selection.crs, selection.result.camera_crs, "")).place(xyz, normal)
    seen = {}
    for index, view in views.items():
        z, depth = look_up(view.camera, cached_depth(selection.result, view), xyz)
        seen[index] = np.flatnonzero(np.abs(depth - z) < _AGREEMENT * z).astype(np.int32)
    counts = np.zeros(len(xyz), np.int64)
    for indices in seen.values():
        counts[indices] += 1
    kept = counts > 0  # COLMAP's meshers cannot use a point that no view sees

    starts = np.cumsum(counts + kept) - counts - kept
    visibility = np.empty(int((counts + kept).sum()), "<u4")
    visibility[starts[kept]] = counts[kept]
    sparse = np.flatnonzero(counts > 1)[::stride]
    sparse_index = np.full(len(xyz), -1)
    sparse_index[sparse] = np.arange(len(sparse))
    sightings = [np.empty((0, 2), np.int64)]
    for index, indices in seen.items():
        starts[indices] += 1
        visibility[starts[indices]] = index
        chosen = sparse_index[indices][sparse_index[indices] >= 0]
        sightings.append(np.c_[chosen, np.full(len(chosen), index)])
    columns = points | dict(zip((*POSITION, *NORMAL), (*(xyz - offset).T, *normal.T), strict=True))
    vertices = ply.interleaved({name: values[kept] for name, values in columns.items()}, _VERTEX)
    return _Fused(vertices, visibility, (np.cumsum(kept) - 1)[sparse], np.concatenate(sightings))

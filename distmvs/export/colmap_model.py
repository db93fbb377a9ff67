"""Writes a binary COLMAP model of pinhole views, without pycolmap."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from distmvs.geometry import Camera

_PINHOLE = 1
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("length", "<u8")])
_FEATURE = np.dtype([("xy", "<f8", 2), ("point", "<i8")])


def write_model(
    folder: Path, cameras: Mapping[str, Camera], xyz: np.ndarray, rgb: np.ndarray, seen: Sequence[np.ndarray]
) -> None:
    """`seen` has, for each camera in turn, the indices into `xyz` and `rgb` [P, 3] of the points that it observes."""
    folder.mkdir(parents=True, exist_ok=True)
    lenses: dict[tuple[float, ...], int] = {}
    with (folder / "images.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(cameras)))
        for image_id, ((name, camera), points) in enumerate(zip(cameras.items(), seen, strict=True), start=1):
            lens = (camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy)
            pose = (*Rotation.from_matrix(camera.rotation).as_quat(scalar_first=True), *camera.translation)
            features = np.empty(len(points), _FEATURE)
            features["xy"], features["point"] = camera.project(xyz[points])[0], points + 1
            file.write(struct.pack("<I7dI", image_id, *pose, lenses.setdefault(lens, len(lenses) + 1)))
            file.write(name.encode() + b"\0" + struct.pack("<Q", len(points)) + features.tobytes())
    records = [struct.pack("<IiQQ4d", lens_id, _PINHOLE, *lens) for lens, lens_id in lenses.items()]
    (folder / "cameras.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))

    observed = np.concatenate(seen)
    image_ids = np.repeat(np.arange(1, len(seen) + 1, dtype="<u4"), [len(points) for points in seen])
    feature_indices = np.concatenate([np.arange(len(points), dtype="<u4") for points in seen])
    tracks = np.stack([image_ids, feature_indices], axis=1)[np.argsort(observed, kind="stable")]
    heads = np.zeros(len(xyz), _POINT)
    heads["id"], heads["xyz"], heads["rgb"] = np.arange(1, len(xyz) + 1), xyz, rgb
    heads["length"] = lengths = np.bincount(observed, minlength=len(xyz))
    with (folder / "points3D.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(xyz)))
        for head, end, length in zip(heads, np.cumsum(lengths).tolist(), lengths.tolist(), strict=True):
            file.write(head.tobytes() + tracks[end - length : end].tobytes())

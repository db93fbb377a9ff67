"""PLY, OBJ and GLB meshes, written a piece at a time."""

from __future__ import annotations

import io
import json
import math
import shutil
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from distmvs.errors import InputError
from distmvs.export import ply
from distmvs.store.points import COLOUR, POSITION

_PLY_VERTEX = np.dtype([(name, "<f8") for name in POSITION] + [(name, "u1") for name in COLOUR])
_PLY_FACE = np.dtype([("corners", "u1"), ("indices", "<u4", 3)])
_GLB_VERTEX = np.dtype([("position", "<f4", 3), ("colour", "<u2", 3), ("padding", "<u2")])
_GLB_MAX_BYTES = 2**32 - 2**20
_FLOAT, _UINT16, _UINT32, _ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 5126, 5123, 5125, 34962, 34963

_SRGB = np.arange(256) / 255
_LINEAR = np.rint(65535 * np.where(_SRGB < 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4)).astype("<u2")


class MeshFile:
    """Vertices and faces wait in two files beside `path`, until their counts are known."""

    def __init__(self, path: Path, offset: np.ndarray, crs: str | None, voxel: float) -> None:
        self._path, self._offset, self._crs = path, offset, crs
        self._decimals = 3 - math.floor(math.log10(voxel))
        self._bounds = np.array([[np.inf] * 3, [-np.inf] * 3], np.float32)
        self._waiting = [path.with_name(name).open("w+b") for name in ("vertices", "faces")]
        self.vertices = self.triangles = 0

    def __enter__(self) -> MeshFile:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._waiting[0], self._waiting[1], self._path.open("wb") as file:
            if failure is None:
                file.write(self._header())
                for part in self._waiting:
                    part.seek(0)
                    shutil.copyfileobj(part, file, 1 << 22)

    def add(self, xyz: np.ndarray, rgb: np.ndarray, triangles: np.ndarray) -> None:
        """New vertices [V, 3], less the offset, and triangles [T, 3] that number all vertices so far."""
        self.vertices, self.triangles = self.vertices + len(xyz), self.triangles + len(triangles)
        if self.vertices >= 2**32 or (self._path.suffix == ".glb" and sum(self._glb_sizes()) > _GLB_MAX_BYTES):
            cause = f"is too large for one {self._path.suffix} file"
            raise InputError("The mesh", cause, "Give --simplify, a coarser --resolution, or a --box")
        encode = {".ply": self._as_ply, ".obj": self._as_obj, ".glb": self._as_glb}[self._path.suffix]
        for file, data in zip(self._waiting, encode(xyz, rgb, triangles), strict=True):
            file.write(data)

    def _as_ply(self, xyz: np.ndarray, rgb: np.ndarray, triangles: np.ndarray) -> tuple[bytes, bytes]:
        faces = np.empty(len(triangles), _PLY_FACE)
        faces["corners"], faces["indices"] = 3, triangles
        columns = dict(zip((*POSITION, *COLOUR), (*xyz.T, *rgb.T), strict=True))
        return ply.interleaved(columns, _PLY_VERTEX).tobytes(), faces.tobytes()

    def _as_obj(self, xyz: np.ndarray, rgb: np.ndarray, triangles: np.ndarray) -> tuple[bytes, bytes]:
        return _lines("v", np.c_[xyz.round(self._decimals), (rgb / 255).round(3)]), _lines("f", triangles + 1)

    def _as_glb(self, xyz: np.ndarray, rgb: np.ndarray, triangles: np.ndarray) -> tuple[bytes, bytes]:
        rows = np.zeros(len(xyz), _GLB_VERTEX)
        rows["position"], rows["colour"] = xyz[:, [0, 2, 1]] * (1, 1, -1), _LINEAR[rgb]  # glTF has y up
        self._bounds[0] = np.minimum(self._bounds[0], rows["position"].min(axis=0, initial=np.inf))
        self._bounds[1] = np.maximum(self._bounds[1], rows["position"].max(axis=0, initial=-np.inf))
        return rows.tobytes(), triangles.astype("<u4").tobytes()

    def _header(self) -> bytes:
        comments = [
            "offset {:.12g} {:.12g} {:.12g}".format(*self._offset),
            *([f"crs {self._crs}"] if self._crs else []),
        ]
        if self._path.suffix == ".ply":
            return ply.header(_PLY_VERTEX, self.vertices, comments, self.triangles)
        if self._path.suffix == ".obj":
            return "".join(f"# {' '.join(comment.split())}\n" for comment in comments).encode()
        text = json.dumps(self._gltf()).encode()
        text += b" " * (-len(text) % 4)
        size = sum(self._glb_sizes())
        start = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + size, len(text), b"JSON")
        return start + text + struct.pack("<I4s", size, b"BIN\0")

    def _glb_sizes(self) -> tuple[int, int]:
        return self.vertices * _GLB_VERTEX.itemsize, self.triangles * 12

    def _gltf(self) -> dict[str, Any]:
        vertex_bytes, face_bytes = self._glb_sizes()
        low, high = self._bounds.tolist()
        per_vertex = {"bufferView": 0, "count": self.vertices, "type": "VEC3"}
        stated = {"offset": self._offset.tolist(), "crs": self._crs, "axes": "x, z, -y, after subtracting the offset"}
        unlit = "KHR_materials_unlit"  # the photos' light is in the colours already
        return {
            "asset": {"version": "2.0", "generator": "distmvs", "extras": stated},
            "extensionsUsed": [unlit],
            "scene": 0,
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "COLOR_0": 1}, "indices": 2, "material": 0}]}],
            "materials": [
                {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True, "extensions": {unlit: {}}}
            ],
            "buffers": [{"byteLength": vertex_bytes + face_bytes}],
            "bufferViews": [
                {"buffer": 0, "byteLength": vertex_bytes, "byteStride": _GLB_VERTEX.itemsize, "target": _ARRAY_BUFFER},
                {"buffer": 0, "byteOffset": vertex_bytes, "byteLength": face_bytes, "target": _ELEMENT_ARRAY_BUFFER},
            ],
            "accessors": [
                per_vertex | {"componentType": _FLOAT, "min": low, "max": high},
                per_vertex | {"componentType": _UINT16, "normalized": True, "byteOffset": 12},
                {"bufferView": 1, "count": 3 * self.triangles, "type": "SCALAR", "componentType": _UINT32},
            ],
        }


def _lines(keyword: str, values: np.ndarray) -> bytes:
    columns = [pa.repeat(keyword, len(values)), *values.T]
    table, text = pa.table(columns, names=list(map(str, range(len(columns))))), io.BytesIO()
    pyarrow.csv.write_csv(
        table, text, pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    )
    return text.getvalue()

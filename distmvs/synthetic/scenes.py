"""Synthetic towns on disk: photos, a COLMAP model and the truth."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import xxhash
from numpy.typing import ArrayLike
from PIL import Image

from distmvs.errors import InputError
from distmvs.export.colmap_model import write_model
from distmvs.geometry import Camera, DepthMap
from distmvs.scene.photo import Photo
from distmvs.synthetic import flights
from distmvs.synthetic.rendering import Light, RenderedView, Sensor, Stage
from distmvs.synthetic.shapes import Mesh, areas
from distmvs.synthetic.textures import load_atlas
from distmvs.synthetic.town import BLOCK, Town

TRUTH_FORMAT = 1
_SENSOR = Sensor(noise=1.5, blur=0.45, exposure_change=0.06, vignetting=0.08)
_FEATURES_PER_BLOCK = 900
_MARGIN = 50.0  # metres of town beyond the outermost camera
_REACH = 220.0  # the furthest from a camera that blocks are drawn


class _Features(NamedTuple):
    key: np.ndarray  # [N] int64, unique in the town
    xyz: np.ndarray  # [N, 3]


class Survey:
    """A town and a flight over it. A view costs the same however many there are."""

    def __init__(
        self,
        views: int,
        width: int,
        height: int,
        seed: int = 0,
        textures: str | Path | None = None,
        flight: flights.Flight = "mixed",
    ) -> None:
        rng = np.random.default_rng([seed, 2])
        self.cameras = flights.plan_flight(flight, views, width, height, rng)
        self.town = Town(seed, load_atlas(textures), flights.ALTITUDE / self.cameras[0].focal)
        self._light = Light.random(rng, sunny=True)
        eyes = np.array([camera.centre[:2] for camera in self.cameras])
        self._limits = (eyes.min(axis=0) - _MARGIN, eyes.max(axis=0) + _MARGIN)
        self._stage = lru_cache(maxsize=2)(self._build_stage)
        self._features = lru_cache(maxsize=512)(self._place_features)

    def render(self, index: int) -> RenderedView:
        camera, rng = self.cameras[index], np.random.default_rng([self.town.seed, 3, index])
        return self.stage_for(camera).render(f"view_{index:05d}.jpg", camera, _SENSOR, rng)

    def stage_for(self, camera: Camera) -> Stage:
        return self._stage(self._blocks_for(camera))

    def features_in(self, view: RenderedView) -> tuple[_Features, np.ndarray]:
        """The sparse points that a view sees, and their colours."""
        camera = view.truth.camera
        parts = [self._features(*block) for block in self._blocks_for(camera)]
        key, xyz = (np.concatenate(column) for column in zip(*parts, strict=True))
        pixels, depth = camera.project(xyz)
        inside = np.flatnonzero((depth > 0) & ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=1))
        x, y = pixels[inside].astype(int).T
        seen = np.abs(view.truth.depth[y, x] / depth[inside] - 1) < 1.5 / camera.focal
        return _Features(key[inside[seen]], xyz[inside[seen]]), view.photo.rgb[y[seen], x[seen]]

    def _blocks_for(self, camera: Camera) -> tuple[tuple[int, int], ...]:
        """Those in sight or that may shade them, rounded outwards so that neighbouring views share a stage."""
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (camera.width, camera.height)
        rays, eye = camera.rays(corners) @ camera.rotation, camera.centre
        spots = np.r_[rays[:, :2] * ((eye[2] + 5) / np.maximum(-rays[:, 2:], 1e-3)), [[0, 0]]].clip(-_REACH, _REACH)
        low = np.floor((eye[:2] + spots.min(axis=0) - BLOCK) / (2 * BLOCK)) * 2
        high = np.ceil((eye[:2] + spots.max(axis=0) + BLOCK) / (2 * BLOCK)) * 2
        low, high = np.maximum(low, self._limits[0] // BLOCK), np.minimum(high, self._limits[1] // BLOCK + 1)
        return tuple(product(range(int(low[0]), int(high[0])), range(int(low[1]), int(high[1]))))

    def _build_stage(self, blocks: tuple[tuple[int, int], ...]) -> Stage:
        mesh = Mesh.join([self.town.block(*block) for block in blocks])
        return Stage(mesh, self.town.atlas, self._light, max(1.5 * self.town.footprint, 0.12))

    def _place_features(self, column: int, row: int) -> _Features:
        """Points on textured surfaces, with the error of a good triangulation."""
        mesh, number = self.town.block(column, row), (column % 2**20) << 20 | row % 2**20
        rng = np.random.default_rng([self.town.seed, 4, number])
        weights = areas(mesh.triangles) * mesh.surfaces["contrast"][mesh.surface_index, 0]
        chosen = mesh.triangles[rng.choice(len(weights), _FEATURES_PER_BLOCK, p=weights / weights.sum())]
        xyz = np.einsum("nc,ncx->nx", rng.dirichlet((1, 1, 1), len(chosen)), chosen)
        keys = number * _FEATURES_PER_BLOCK + np.arange(_FEATURES_PER_BLOCK)
        return _Features(keys, xyz + rng.normal(0, 0.15 * self.town.footprint, xyz.shape))


def write_town(
    folder: str | Path,
    views: int = 12,
    width: int = 640,
    height: int = 480,
    seed: int = 0,
    textures: str | Path | None = None,
    flight: flights.Flight = "mixed",
    origin: ArrayLike = (0, 0, 0),
    on_view: Callable[[], object] = lambda: None,
) -> Survey:
    """Fill a new or empty folder with images/, sparse/ and truth/. `origin` is added to all stored coordinates."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(folder, "already holds something", "Name a new or empty folder")
    survey = Survey(views, width, height, seed, textures, flight)
    for part in ("images", "truth"):
        (folder / part).mkdir(parents=True)
    cameras: dict[str, Camera] = {}
    sightings = []
    for index, camera in enumerate(survey.cameras):
        view = survey.render(index)
        _write_view(folder, view)
        cameras[view.photo.name] = replace(camera, translation=camera.translation - camera.rotation @ np.array(origin))
        sightings.append(survey.features_in(view))
        on_view()

    keys = np.concatenate([features.key for features, _ in sightings])
    tracked, first, counts = np.unique(keys, return_index=True, return_counts=True)
    tracked, first = tracked[counts > 1], first[counts > 1]
    xyz = np.concatenate([features.xyz for features, _ in sightings])[first] + origin
    rgb = np.concatenate([colours for _, colours in sightings])[first]
    ends = np.cumsum([len(features.key) for features, _ in sightings])[:-1]
    indices = np.where(np.isin(keys, tracked), np.searchsorted(tracked, keys), -1)
    write_model(folder / "sparse", cameras, xyz, rgb, [part[part >= 0] for part in np.split(indices, ends)])
    record = {"format": TRUTH_FORMAT, "cameras": {name: camera.as_json() for name, camera in cameras.items()}}
    (folder / "truth" / "cameras.json").write_text(json.dumps(record))
    return survey


def read_views(folder: str | Path) -> Iterator[RenderedView]:
    """The views that `write_town` wrote."""
    folder = Path(folder)
    for name, record in json.loads((folder / "truth" / "cameras.json").read_text())["cameras"].items():
        camera, stem = Camera.from_json(record), folder / "truth" / Path(name).stem
        rgb = np.array(Image.open(folder / "images" / name))
        depth = np.array(Image.open(f"{stem}.pfm"))
        known = (depth > 0).astype(np.float32)
        code = np.asarray(cv2.imread(f"{stem}.normal.png", cv2.IMREAD_UNCHANGED))[..., ::-1]
        truth = DepthMap(depth, (code / np.float32(32767) - 1) * known[..., None], known, camera)
        yield RenderedView(Photo(name, xxhash.xxh3_64_hexdigest(rgb.tobytes()), rgb, camera), truth)


def _write_view(folder: Path, view: RenderedView) -> None:
    stem = folder / "truth" / Path(view.photo.name).stem
    Image.fromarray(view.photo.rgb).save(folder / "images" / view.photo.name, quality=95, subsampling=0)
    Image.fromarray(view.truth.depth).save(f"{stem}.pfm")
    code = np.rint((view.truth.normal[..., ::-1] + 1) * 32767).astype(np.uint16)
    Path(f"{stem}.normal.png").write_bytes(cv2.imencode(".png", code)[1].tobytes())

"""A plane per pixel on the device, and the steps that improve it."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmvs.cache import ByteCache
from distmvs.geometry import Camera, DepthMap, DepthRange
from distmvs.kernels import planes
from distmvs.kernels.device import Array, Device
from distmvs.kernels.patchmatch import Search, visit
from distmvs.models.matching.packing import pack_guide, pack_source_maps, pack_sources, pixel_mapping
from distmvs.scene.photo import Photo

T = dict(
    colour_falloff=1 / 30,
    noise=1.0,
    blank=6.0,
    smoothness=0.15,
    blank_smoothness=0.3,
    prior=0.3,
    geometric=0.2,
    second_cap=0.6,
    short_baseline=0.1,
    prior_pull=1.0,
    inherit=0.9,
    tolerance=0.6,
    own_share=2.0,
    stiffness=0.0,
)


@dataclass(frozen=True)
class Sweep:
    """One visit to every pixel, then a fit of each plane to those around it."""

    guesses: int = 0
    jitters: int = 0
    distinct: float = 0.5
    survey_above: float = 0.3
    fit_spacing: int = 1  # 0 leaves the fit out


def typical_baseline(reference: Camera, sources: Sequence[Photo]) -> float:
    return float(np.median([np.linalg.norm(source.camera.centre - reference.centre) for source in sources]))


@dataclass
class PlaneField:
    """Disparity is focal length x `baseline` / depth, so tolerances hold for any scene scale and any baseline."""

    device: Device
    camera: Camera
    baseline: float
    planes: Array  # [H, W, CHANNELS]
    prior: Array  # [H, W, 2]

    @classmethod
    def blank(cls, device: Device, camera: Camera, baseline: float) -> PlaneField:
        shape = (camera.height, camera.width)
        zeros = (device.upload(np.zeros((*shape, channels), np.float32)) for channels in (planes.CHANNELS, 2))
        return cls(device, camera, baseline, *zeros)

    @classmethod
    def from_map(cls, device: Device, found: DepthMap, baseline: float) -> PlaneField:
        field = cls._empty(device, found.camera, baseline)
        arrays = (
            device.upload(np.asarray(array, np.float32)) for array in (found.depth, found.normal, found.confidence)
        )
        device.launch(planes.planes_from_map, field.shape, field.planes, *arrays, field._lens, np.float32(field.unit))
        return field

    @classmethod
    def _empty(cls, device: Device, camera: Camera, baseline: float) -> PlaneField:
        shape = (camera.height, camera.width)
        return cls(device, camera, baseline, device.empty((*shape, planes.CHANNELS)), device.empty((*shape, 2)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.camera.height, self.camera.width

    @property
    def unit(self) -> float:
        return self.camera.focal * self.baseline

    @property
    def _lens(self) -> tuple[np.float32, ...]:
        return _floats(self.camera.fx, self.camera.fy, self.camera.cx, self.camera.cy)

    def to_map(self) -> DepthMap:
        arrays = [self.device.empty(shape) for shape in (self.shape, (*self.shape, 3), self.shape)]
        self.device.launch(planes.map_from_planes, self.shape, self.planes, *arrays, self._lens, np.float32(self.unit))
        depth, normal, confidence = map(self.device.download, arrays)
        return DepthMap(depth, normal, confidence, self.camera)

    def resampled(self, camera: Camera) -> PlaneField:
        """For a resized or cropped form of the camera. The planes so far become the new field's prior."""
        field = self._empty(self.device, camera, self.baseline)
        mapping, gain = _floats(*pixel_mapping(camera, self.camera)), np.float32(field.unit / self.unit)
        self.device.launch(planes.resample_planes, field.shape, field.planes, field.prior, self.planes, mapping, gain)
        return field

    def improve(
        self,
        sweeps: Sequence[Sweep],
        reference: Photo,
        sources: Sequence[Photo],
        depth_range: DepthRange,
        cache: ByteCache,
        source_maps: Sequence[DepthMap | None] | None = None,
    ) -> None:
        """Match `reference`, which has this field's size. With `source_maps`, planes that they confirm cost less."""
        device, (height, width) = self.device, self.shape
        guide = device.upload(pack_guide(reference))
        packed = pack_sources(self.camera, sources, self.unit, device, cache)
        maps = pack_source_maps(sources, source_maps or [None] * len(sources), self.unit, device)
        spare = device.empty((height, width, planes.CHANNELS))
        for index, sweep in enumerate(sweeps):
            seed = zlib.crc32(f"{reference.name} {width} {index} {source_maps is None}".encode())
            limits = _floats(self.unit / depth_range.far, self.unit / depth_range.near, self.camera.focal)
            search = Search(
                seed,
                sweep.guesses,
                sweep.jitters,
                *limits,
                *_floats(sweep.distinct, sweep.survey_above),
                *_floats(*(T[k] for k in Search._fields[8:])),
            )
            for parity in (0, 1):
                device.launch(
                    visit, (height, (width + 1) // 2), self.planes, self.prior, guide, packed, maps, search, parity
                )
            if sweep.fit_spacing:
                flat = self.planes.reshape(-1)
                device.launch(
                    planes.fit_planes,
                    self.shape,
                    spare,
                    self.planes,
                    flat,
                    sweep.fit_spacing,
                    *_floats(T["tolerance"], T["own_share"], T["stiffness"]),
                )
                self.planes, spare = spare, self.planes


def _floats(*values: float) -> tuple[np.float32, ...]:
    return tuple(map(np.float32, values))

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
from distmvs.kernels.patchmatch import RANGE_SLACK, Search, visit
from distmvs.kernels.plane_fit import fit_planes
from distmvs.kernels.planes import lens_of
from distmvs.kernels.scalars import floats
from distmvs.models.matching.packing import pack_guide, pack_source_maps, pack_sources, pixel_mapping
from distmvs.scene.photo import Photo


@dataclass(frozen=True)
class Sweep:
    """One visit to every pixel, as `Search` describes, then `fits` fits of each plane to those around it."""

    guesses: int = 0
    jitters: int = 0
    distinct: float = 0.5
    survey_above: float = 0.3
    settled_below: float = 0.0
    fits: int = 1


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
        device.launch(
            planes.planes_from_map, field.shape, field.planes, *arrays, lens_of(found.camera), np.float32(field.unit)
        )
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

    def to_map(self, depth_range: DepthRange) -> DepthMap:
        """What lies far beyond the range, as clouds do, gets no depth."""
        arrays = [self.device.empty(shape) for shape in (self.shape, (*self.shape, 3), self.shape)]
        scales = floats(self.unit, self.unit / (depth_range.far * float(RANGE_SLACK)))
        self.device.launch(planes.map_from_planes, self.shape, self.planes, *arrays, lens_of(self.camera), *scales)
        depth, normal, confidence = map(self.device.download, arrays)
        return DepthMap(depth, normal, confidence, self.camera)

    def resampled(self, camera: Camera) -> PlaneField:
        """For a resized or cropped form of the camera. The planes so far become the new field's prior."""
        field = self._empty(self.device, camera, self.baseline)
        mapping, gain = floats(*pixel_mapping(camera, self.camera)), np.float32(field.unit / self.unit)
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
            limits = (self.unit / depth_range.far, self.unit / depth_range.near, self.camera.focal)
            rules = (sweep.distinct, sweep.survey_above, sweep.settled_below)
            search = Search(seed, sweep.guesses, sweep.jitters, *floats(*limits, *rules))
            for parity in (0, 1):
                arguments = (self.planes, self.prior, guide, packed, maps, search, parity)
                device.launch(visit, (height, (width + 1) // 2), *arguments)
            for _ in range(sweep.fits):
                device.launch(fit_planes, self.shape, spare, self.planes, self.planes.reshape(-1))
                self.planes, spare = spare, self.planes

"""From a mesh, a light and a camera to a photo with its true depth and normals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import xxhash
from numpy.typing import ArrayLike

from distmvs.geometry import Camera, DepthMap
from distmvs.scene.photo import Photo
from distmvs.synthetic import raster
from distmvs.synthetic.shapes import Mesh, turn
from distmvs.synthetic.textures import Atlas

_BAND_PIXELS = 1 << 16  # rendered at a time, so that their samples stay in the processor's cache


@dataclass(frozen=True, eq=False)
class RenderedView:
    photo: Photo
    truth: DepthMap  # at the pixels' centres; depth, normal and confidence are 0 in the sky


class Light(NamedTuple):
    sun: np.ndarray  # [3] unit, towards it
    sunlight: np.ndarray  # [3] RGB, as are the rest
    skylight: np.ndarray
    horizon: np.ndarray
    zenith_minus_horizon: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, sunny: bool = False) -> Light:
        azimuth, elevation = rng.normal(-np.pi / 2, 1.1), rng.uniform(0.55, 1.2)
        sun = np.array([np.cos(elevation), 0, np.sin(elevation)]) @ turn(azimuth)
        strength = 0.55 if sunny else rng.uniform(0.1, 0.7)
        warmth = np.array([1.06, 1.0, 0.9])
        blue = np.array([-0.4, -0.25, -0.02]) * strength / 0.6
        return cls(sun, strength * warmth, (1.05 - 0.8 * strength) / warmth, np.array([0.8, 0.86, 0.93]), blue)


class Sensor(NamedTuple):
    """What a camera does to the light. The defaults do nothing."""

    noise: float = 0.0  # grey levels at mid grey
    blur: float = 0.0  # pixels
    exposure_change: float = 0.0  # between photos, as a share
    vignetting: float = 0.0  # the share lost in the corners
    grey: bool = False

    def develop(self, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[H, W, 3] float32, white at 1, to uint8."""
        height, width = colour.shape[:2]
        gain = 255 * np.exp(self.exposure_change * (rng.normal() + rng.normal(0, 0.2, 3)))
        x, y = (np.linspace(-1, 1, count, dtype=np.float32) ** 2 / 2 for count in (width, height))
        image: np.ndarray = cv2.transform(colour, np.outer(gain, [0.3, 0.59, 0.11]) if self.grey else np.diag(gain))
        image *= (1 - np.float32(self.vignetting) * (x + y[:, None]))[..., None]
        if self.blur:
            image = cv2.GaussianBlur(image, (0, 0), self.blur * rng.uniform(0.8, 1.25))
        if self.noise:
            grain = rng.standard_normal((height, width, 1), np.float32) * np.float32(self.noise)
            image += grain * (np.float32(0.6) + image * np.float32(0.4 / 128))
        rgb = cv2.convertScaleAbs(np.maximum(image, 0))
        return rgb[..., 1:2].repeat(3, 2) if self.grey else rgb


def look_at(eye: ArrayLike, target: ArrayLike, width: int, height: int, fov: float, roll: float = 0.0) -> Camera:
    """`fov` spans the long side. Angles are in radians; without roll, z (or y, looking straight down) is up."""
    forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
    right = np.cross(forward, (0, 0, 1) if abs(forward[2]) < 0.995 else (0, 1, 0))
    right /= np.linalg.norm(right)
    rotation = turn(roll) @ np.stack([right, np.cross(forward, right), forward])
    focal = float(max(width, height) / 2 / np.tan(fov / 2))
    return Camera(width, height, focal, focal, width / 2, height / 2, rotation, -rotation @ np.asarray(eye, float))


class Stage:
    """A lit mesh. Shadow texels are anchored at the origin, so that stages of overlapping meshes agree."""

    def __init__(self, mesh: Mesh, atlas: Atlas, light: Light, shadow_texel: float) -> None:
        self.mesh = mesh
        first, second, third = mesh.triangles.transpose(1, 0, 2)
        normals = np.cross(second - first, third - first)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        self._planes = np.c_[normals, np.einsum("ij,ij->i", normals, first)]
        self._world = (atlas.texels, *self._cast_shadows(light.sun, shadow_texel), np.array(light))

    def _cast_shadows(self, sun: np.ndarray, texel: float) -> tuple[np.ndarray, np.ndarray]:
        """The height towards the sun of what it lights, and [4, 4] from the world to (x, y, height, texel)."""
        axes = look_at((0, 0, 0), sun, 1, 1, 1).rotation / texel
        casters = self.mesh.triangles[self.mesh.surfaces["casts_shadow"][self.mesh.surface_index] > 0]
        corners = axes @ casters.reshape(-1, 3).T
        low = np.floor(corners.min(axis=1)) - 2
        columns, rows, _ = (corners.max(axis=1) - low + 3).astype(int)
        corners = np.ascontiguousarray(corners.T - low).reshape(-1, 3, 3)
        heights = corners[..., 2] - 1  # keeps a surface from shading itself
        corners[..., 2] = 1
        shadow = np.zeros((rows, columns), np.float32)
        raster.rasterise(corners, heights, 0, shadow, np.empty((rows, columns), np.int32))
        return shadow, np.r_[np.c_[axes, -low], [[0, 0, 0, texel]]]

    def render(self, name: str, camera: Camera, sensor: Sensor, rng: np.random.Generator) -> RenderedView:
        mesh, samples = self.mesh, raster.SAMPLES
        to_samples = np.diag([samples, samples, 1]) @ camera.intrinsics @ camera.rotation
        corners = ((mesh.triangles.reshape(-1, 3) - camera.centre) @ to_samples.T).reshape(-1, 3, 3)
        ones = np.ones(corners.shape[:2])
        rays = np.linalg.inv(camera.intrinsics).T @ camera.rotation
        normals = self._planes[:, :3] * np.sign(self._planes @ np.r_[camera.centre, -1])[:, None]
        normals = np.r_[normals @ camera.rotation.T, np.zeros((1, 3))].astype(np.float32)  # the last is the sky's

        shape = (camera.height, camera.width)
        colour, normal = np.empty((2, *shape, 3), np.float32)
        depth = np.empty(shape, np.float32)
        band = max(_BAND_PIXELS // camera.width, 1)
        for top in range(0, camera.height, band):
            rows = slice(top, top + band)
            nearest = np.zeros((len(depth[rows]) * samples, camera.width * samples), np.float32)
            winner = np.full(nearest.shape, -1, np.int32)
            raster.rasterise(corners, ones, top * samples, nearest, winner)
            normal[rows] = normals.take(winner[samples // 2 :: samples, samples // 2 :: samples], axis=0)
            scene = (self._planes, mesh.surface_index, mesh.surfaces, self._world)
            raster.shade(winner, nearest, top, camera.centre, rays, *scene, colour[rows], depth[rows])
        rgb = sensor.develop(colour, rng)
        photo = Photo(name, xxhash.xxh3_64_hexdigest(rgb.tobytes()), rgb, camera)
        return RenderedView(photo, DepthMap(depth, normal.copy(), (depth > 0).astype(np.float32), camera))

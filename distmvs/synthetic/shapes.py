"""Triangle meshes, built from simple solids that each have one surface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distmvs.synthetic import textures

SURFACE = np.dtype(
    [
        ("origin", "f8", 3),
        ("axes", "f8", (3, 3)),  # rows; a triangle is textured along the two that its normal is furthest from
        ("roundness", "f8", 3),  # the shading normal is the local position times this; zeros shade flat
        ("colour", "f8", 3),
        ("texture", "i8", 2),  # two layers, multiplied
        ("texel", "f8", 2),  # in world units
        ("contrast", "f8", 2),
        ("gloss", "f8"),
        ("casts_shadow", "i8"),
    ]
)


class Material(NamedTuple):
    colour: ArrayLike
    texture: tuple[int, int]
    texel: tuple[float, float]
    contrast: tuple[float, float]
    gloss: float = 0.0


@dataclass(frozen=True, eq=False)
class Mesh:
    triangles: np.ndarray  # [T, 3 corners, 3] float64
    surface_index: np.ndarray  # [T] int32
    surfaces: np.ndarray  # [S] SURFACE

    @classmethod
    def join(cls, parts: Sequence[Mesh]) -> Mesh:
        starts = np.cumsum([0] + [len(part.surfaces) for part in parts]).tolist()
        return cls(
            np.concatenate([part.triangles for part in parts]),
            np.concatenate([part.surface_index + start for part, start in zip(parts, starts, strict=False)]),
            np.frombuffer(bytearray().join(part.surfaces.tobytes() for part in parts), SURFACE),
        )


class Solid(NamedTuple):
    """A shape that fills the cube from -1 to 1."""

    triangles: np.ndarray
    roundness: tuple[int, int, int] = (0, 0, 0)


def grid_triangles(grid: np.ndarray) -> np.ndarray:
    """Vertices [R, C, 3] to triangles [(R - 1) * (C - 1) * 2, 3, 3], cell by cell."""
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)


def _loft(outline: np.ndarray, rings: Sequence[tuple[float, float, float]]) -> np.ndarray:
    """A closed outline [N, 2], swept through rings of (x scale, y scale, z)."""
    closed = np.c_[np.r_[outline, outline[:1]], np.ones(len(outline) + 1)]
    triangles = grid_triangles(np.array(rings)[:, None] * closed)
    return triangles[areas(triangles) > 1e-9]


def areas(triangles: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1) / 2


def _circle(sides: int) -> np.ndarray:
    angles = np.arange(sides) * 2 * np.pi / sides
    return np.c_[np.cos(angles), np.sin(angles)]


def _ball(sides: int) -> np.ndarray:
    return _loft(_circle(sides), [(np.sin(a), np.sin(a), np.cos(a)) for a in np.linspace(0, np.pi, sides // 2 + 1)])


_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_CAPPED = [(0, 0, -1), (1, 1, -1), (1, 1, 1), (0, 0, 1)]
BOX = Solid(_loft(_SQUARE, _CAPPED))
GABLE = Solid(_loft(_SQUARE, [(0, 0, -1), (1, 1, -1), (1, 0, 1)]))
HIP = Solid(_loft(_SQUARE, [(0, 0, -1), (1, 1, -1), (0.45, 0, 1)]))
CYLINDER = Solid(_loft(_circle(32), _CAPPED), (1, 1, 0))
POLE = Solid(_loft(_circle(6), _CAPPED), (1, 1, 0))
CONE = Solid(_loft(_circle(20), [(0, 0, -1), (1, 1, -1), (0, 0, 1)]))
SPHERE = Solid(_ball(32), (1, 1, 1))
LUMP = Solid(_ball(10), (1, 1, 1))
LEAF = Solid(_loft(_circle(6), [(0, 0, -1), (1, 1, 1)]))


def turn(angle: float) -> np.ndarray:
    """Axes [3, 3], as rows, turned about z."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


class Builder:
    """Collects solids and makes up their materials. `footprint` is the size of a pixel at which textures look sharp."""

    def __init__(self, rng: np.random.Generator, atlas: textures.Atlas, footprint: float) -> None:
        self.rng, self.atlas, self.footprint = rng, atlas, footprint
        self._triangles: list[np.ndarray] = []
        self._surfaces: list[tuple[object, ...]] = []

    def add(
        self,
        solid: Solid,
        centre: ArrayLike,
        size: ArrayLike,
        material: Material,
        axes: np.ndarray | None = None,
        casts_shadow: bool = True,
    ) -> None:
        half = np.asarray(size) / 2
        axes = np.eye(3) if axes is None else axes
        self._triangles.append((solid.triangles * half) @ axes + centre)
        self._surfaces.append((centre, axes, solid.roundness / half**2, *material, casts_shadow))

    def add_triangles(self, triangles: np.ndarray, material: Material, axes: np.ndarray | None = None) -> None:
        self.add(Solid(triangles), (0, 0, 0), 2, material, axes)

    def mesh(self) -> Mesh:
        index = np.repeat(np.arange(len(self._surfaces), dtype=np.int32), [len(part) for part in self._triangles])
        return Mesh(np.concatenate(self._triangles), index, np.array(self._surfaces, SURFACE))

    def pick(self, choices: Sequence[int]) -> int:
        return choices[int(self.rng.integers(len(choices)))]

    def between(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.rng.random()

    def colour(self, saturation: float = 0.2) -> np.ndarray:
        return np.minimum(self.rng.uniform(0.25, 0.85) * np.exp(self.rng.normal(0, saturation, 3)), 0.95)

    def textured(self, colour: ArrayLike, choices: Sequence[int] | None = None, contrast: float = 0.8) -> Material:
        """A second, coarser layer keeps the first from repeating."""
        texel = self.footprint * self.between(0.6, 1.6)
        layers = (self.pick(choices or self.atlas.irregular), self.pick(textures.NOISE))
        return Material(colour, layers, (texel, texel * self.between(3, 7)), (contrast, 0.3 * contrast))

    def blank(self, colour: ArrayLike) -> Material:
        """Nothing but a slow change of shade, and a grain at or below the level of the noise."""
        layers = (self.pick(self.atlas.irregular), self.pick(textures.SMOOTH))
        texels = (self.footprint, self.footprint * self.between(2, 8))
        return Material(colour, layers, texels, (self.between(0.002, 0.04), self.between(0.02, 0.3)))

    def any_material(self, blank_share: float, saturation: float = 0.25) -> Material:
        colour, draw = self.colour(saturation), self.rng.random()
        if self.rng.random() < blank_share:
            material = self.blank(colour)
        elif draw < 0.2:
            material = self.textured(colour, (*textures.TILES, *textures.WINDOWS), self.between(0.3, 1))
            material = material._replace(contrast=(material.contrast[0], self.between(0.02, 0.3)))
        else:
            material = self.textured(
                colour, contrast=self.between(0.06, 0.4) if draw < 0.45 else self.between(0.4, 1.1)
            )
        return material._replace(gloss=self.between(0.03, 0.35) if self.rng.random() < 0.3 else 0.0)

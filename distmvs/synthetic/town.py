"""An endless town in metres, z up. Each block follows from the seed and its own position."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from distmvs.synthetic import shapes, textures
from distmvs.synthetic.shapes import Builder, Material, Mesh, turn

BLOCK = 40.0
_ROAD = 6.0
_STOREY = 3.0
_GROUND_LINES = np.r_[0, np.linspace(_ROAD, BLOCK, 9)]
_ROOF_COLOURS = ((0.62, 0.3, 0.22), (0.7, 0.42, 0.28), (0.33, 0.35, 0.4), (0.48, 0.3, 0.25))


class Town:
    def __init__(self, seed: int, atlas: textures.Atlas, footprint: float) -> None:
        self.seed, self.atlas, self.footprint = seed, atlas, footprint
        rng = np.random.default_rng([seed, 0])
        self._waves = rng.normal(0, 1, (4, 2)) * [[0.012], [0.025], [0.05], [0.12]]
        self._phases = rng.uniform(0, 2 * np.pi, 4)
        self._road = Builder(rng, atlas, footprint).textured((0.47, 0.47, 0.47), textures.NOISE, 0.3)
        self.block = lru_cache(maxsize=512)(self._build_block)

    def ground(self, xy: ArrayLike) -> np.ndarray:
        """The terrain's height at [..., 2], which its triangles follow to within a few centimetres."""
        return np.sin(np.asarray(xy) @ self._waves.T + self._phases) @ (2.5, 1.2, 0.5, 0.15)

    def target(self, column: int, row: int) -> np.ndarray:
        """The centre [3] of the chequered survey target at a block's crossroads."""
        return self._on_ground(np.array([column, row]) * BLOCK + _ROAD / 2, 0.2)

    def _on_ground(self, xy: np.ndarray, above: float = 0.0) -> np.ndarray:
        return np.array([*xy, self.ground(xy) + above])

    def _build_block(self, column: int, row: int) -> Mesh:
        rng = np.random.default_rng([self.seed, 1, column % 2**32, row % 2**32])
        build = Builder(rng, self.atlas, self.footprint)
        corner = np.array([column, row]) * BLOCK
        xy = np.stack(np.meshgrid(_GROUND_LINES, _GROUND_LINES), axis=-1) + corner
        grid = np.dstack([xy, self.ground(xy)])
        build.add_triangles(np.r_[shapes.grid_triangles(grid[:2]), shapes.grid_triangles(grid[1:, :2])], self._road)
        soil = np.array([(0.4, 0.52, 0.29), (0.47, 0.54, 0.32), (0.62, 0.58, 0.45)][rng.integers(3)])
        build.add_triangles(shapes.grid_triangles(grid[1:, 1:]), build.textured(soil, contrast=0.45))
        chequer = Material((0.5, 0.5, 0.5), (textures.TARGET, 0), (3 / textures.SIZE, 1), (1, 0))
        build.add(shapes.BOX, self.target(column, row) - (0, 0, 0.3), (2.4, 2.4, 0.6), chequer)

        lot = (BLOCK - _ROAD) / 2
        for offset in np.ndindex(2, 2):
            centre = corner + _ROAD + lot * (np.array(offset) + 0.5)
            is_built = rng.random() < 0.75
            if is_built:
                _add_building(build, self._on_ground(centre + rng.uniform(-1.5, 1.5, 2)))
            for _ in range(rng.integers(2) if is_built else rng.integers(2, 6)):
                spot = rng.choice([-7, 7], 2) if is_built else rng.uniform(-7, 7, 2)
                add_tree(build, self._on_ground(centre + spot), rng.uniform(4, 9))
        for axis in (0, 1):
            for along in rng.uniform(9, BLOCK - 3, 2):
                add_lamp(build, self._on_ground(corner + np.roll([along, _ROAD], axis)))
                spot = corner + np.roll([rng.uniform(9, BLOCK - 3), rng.choice([1.3, 4.7])], axis)
                add_car(build, self._on_ground(spot), turn(axis * np.pi / 2))
        return build.mesh()


def _add_building(build: Builder, foot: np.ndarray) -> None:
    rng = build.rng
    axes = turn(rng.integers(2) * np.pi / 2 + rng.normal(0, 0.25))
    length, width = rng.uniform(9, 14), rng.uniform(7, 10)
    is_flat = rng.random() < 0.4
    height = _STOREY * rng.integers(2, 7 if is_flat else 4)
    colour, draw = np.minimum(build.colour(0.06) * (0.5, 0.45, 0.38) + 0.48, 0.9), rng.random()
    if draw < 0.2:
        wall = build.blank(colour)
    elif draw < 0.4:
        wall = build.textured(colour, (*textures.TILES, *build.atlas.irregular), build.between(0.1, 0.7))
    else:
        layers = (build.pick(textures.WINDOWS), build.pick(build.atlas.irregular))
        wall = Material(
            colour, layers, (_STOREY / textures.WINDOW_PITCH, build.footprint), (1, build.between(0.05, 0.4))
        )

    def add(solid: shapes.Solid, centre: ArrayLike, size: ArrayLike, material: Material) -> None:
        build.add(solid, foot + np.asarray(centre) @ axes, size, material, axes)

    add(shapes.BOX, (0, 0, height / 2 - _STOREY / 2), (length, width, height + _STOREY), wall)
    if is_flat:
        add(
            shapes.BOX,
            (0, 0, height + 0.2),
            (length + 0.4, width + 0.4, 0.4),
            build.textured(build.colour(0.04), contrast=0.35),
        )
        rise = 0.6
    else:
        rise = rng.uniform(2, 4)
        roof = build.textured(_ROOF_COLOURS[rng.integers(4)], (*textures.TILES[:2], *textures.NOISE), 0.5)
        solid = shapes.GABLE if rng.random() < 0.6 else shapes.HIP
        add(solid, (0, 0, height + rise / 2), (length + 0.8, width + 0.8, rise), roof)
    for _ in range(rng.integers(1, 4)):
        size = rng.uniform(0.8, 2.5, 3) if is_flat else (0.7, 0.7, rise)
        spot = rng.uniform(-0.25, 0.25, 2) * (length, width)
        add(shapes.BOX, (*spot, height + 0.7 * rise), size, build.textured(build.colour(0.05), contrast=0.4))


def add_tree(build: Builder, foot: np.ndarray, height: float) -> None:
    rng = build.rng
    bark = build.textured((0.3, 0.23, 0.17))
    leaves = build.textured(np.array([0.24, 0.38, 0.17]) * rng.uniform(0.8, 1.25, 3), textures.NOISE, 0.8)
    build.add(shapes.POLE, np.add(foot, (0, 0, height / 4)), (height / 18, height / 18, height * 0.7), bark)
    if rng.random() < 0.25:
        build.add(shapes.CONE, np.add(foot, (0, 0, height * 0.7)), (height / 2, height / 2, height), leaves)
        return
    for _ in range(5):
        centre = foot + height * (rng.uniform(-0.17, 0.17, 3) + np.array([0, 0, 0.68]))
        build.add(shapes.LUMP, centre, height * rng.uniform(0.3, 0.5, 3), leaves, turn(rng.uniform(0, 6)))


def add_lamp(build: Builder, foot: np.ndarray) -> None:
    height, metal = build.rng.uniform(5, 8), build.blank(build.colour(0.03))
    build.add(shapes.POLE, np.add(foot, (0, 0, height / 2 - 0.2)), (0.22, 0.22, height + 0.4), metal)
    build.add(shapes.BOX, np.add(foot, (0, 0, height)), (1.8, 0.3, 0.15), metal, turn(build.rng.uniform(0, 6)))


def add_car(build: Builder, foot: np.ndarray, axes: np.ndarray) -> None:
    paint = build.blank(build.colour(0.5))._replace(gloss=0.3)
    build.add(shapes.BOX, np.add(foot, (0, 0, 0.45)), (4.2, 1.8, 0.9), paint, axes)
    build.add(shapes.BOX, np.add(foot, (0, 0, 1.15)), (2.3, 1.6, 0.5), build.blank((0.15, 0.18, 0.22)), axes)
    build.add(shapes.BOX, np.add(foot, (0, 0, 1.43)), (1.9, 1.5, 0.06), paint, axes)

"""Scenes seen from the ground. Each is centred on the origin, z up, and is looked at from -y."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from distmvs.synthetic import shapes, town
from distmvs.synthetic.shapes import Builder, Material, turn

_CLUTTER = (
    shapes.BOX,
    shapes.BOX,
    shapes.BOX,
    shapes.SPHERE,
    shapes.CYLINDER,
    shapes.CYLINDER,
    shapes.CONE,
    shapes.HIP,
)


def add_facade(build: Builder, span: float, floor: float) -> None:
    """A street front with relief and clutter. The cameras see about `span` across; the ground is at `floor`."""
    rng = build.rng
    blank_share = rng.uniform(0, 0.4)
    build.add(
        shapes.BOX, (0, 0, floor - 1), (12 * span, 12 * span, 2), build.any_material(0.1, 0.08), casts_shadow=False
    )
    left = -1.6 * span
    while left < 1.6 * span:
        width, height = span * rng.uniform(0.3, 1.1), -floor + span * rng.uniform(0.1, 0.7)
        axes, foot = turn(rng.normal(0, 0.2)), np.array([left + width / 2, span * rng.uniform(0, 0.25), floor])
        wall = build.any_material(blank_share, 0.1)
        build.add(shapes.BOX, foot + np.array([0, span / 4, height / 2]) @ axes, (width, span / 2, height), wall, axes)
        for _ in range(rng.integers(2, 5)):  # rows of windows, pilasters, columns or ledges
            columns, rows = rng.integers(1, 7), rng.integers(1, 4)
            size = rng.uniform(0.1, 1, 3) * (width / columns, 0.07 * span, height / rows)
            solid = shapes.CYLINDER if rng.random() < 0.25 else shapes.BOX
            material = wall if rng.random() < 0.5 else build.any_material(blank_share, 0.1)
            for column, row in np.ndindex(columns, rows):
                centre = np.array([((column + 0.5) / columns - 0.5) * width, 0, (row + 0.5) / rows * height])
                build.add(solid, foot + centre @ axes, size, material, axes)
        for _ in range(rng.integers(3)):
            centre = foot + np.array([rng.uniform(-0.4, 0.4) * width, 0, rng.uniform(0.1, 0.8) * height]) @ axes
            _add_relief(build, centre, span * rng.uniform(0.1, 0.4), wall, axes[[0, 2, 1]], 0.08)
        left += width * rng.uniform(0.85, 1.15)
    for _ in range(rng.integers(5, 25)):
        foot = np.array([span * rng.uniform(-1, 1), span * rng.uniform(-0.4, 0), floor])
        size, draw = span * rng.uniform(0.03, 0.2, 3), rng.random()
        if draw < 0.12:
            town.add_tree(build, foot, span * rng.uniform(0.15, 0.4))
        elif draw < 0.35:
            _add_bars(build, foot + np.array([0, 0, size[2]]), 2 * size[2], turn(rng.uniform(0, 6)))
        else:
            centre, material = foot + np.array([0, 0, size[2] / 2]), build.any_material(blank_share, 0.15)
            build.add(_CLUTTER[rng.integers(len(_CLUTTER))], centre, size, material, turn(rng.uniform(0, 6)))


def add_room(build: Builder, span: float, floor: float, eyes: np.ndarray) -> None:
    """Clutter at all angles before large walls, and clear of the cameras at `eyes` [N, 3]."""
    rng = build.rng
    blank_share, distance = rng.uniform(0.1, 0.6), np.linalg.norm(eyes[0])
    depth = distance * rng.uniform(0.15, 0.6)
    walls = turn(rng.uniform(-0.8, 0.8))
    for outward, least in (
        (walls[1], depth),
        (walls[0], span / 2),
        (-walls[0], span / 2),
        (np.array([0, 0, -1]), -floor),
    ):
        reach = max(least * rng.uniform(1, 1.5), (eyes @ outward).max() + 0.15 * distance)
        material = build.any_material(blank_share + 0.15, 0.12)
        build.add(shapes.BOX, outward * (reach + 10 * distance), 20 * distance, material, walls, casts_shadow=False)
    for _ in range(int(build.between(30, 130))):
        centre = rng.uniform(-1, 1, 3) * (0.8 * span, 0, 0.55 * span) + (0, rng.uniform(-0.4 * distance, depth), 0)
        extent, draw = span * build.between(0.08, 0.55), rng.random()
        if np.linalg.norm(eyes - centre, axis=1).min() < 0.3 * distance + extent:
            continue
        axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() if rng.random() < 0.65 else walls
        material = build.any_material(blank_share)
        if draw < 0.15:
            _add_bars(build, centre, 1.5 * extent, axes)
        elif draw < 0.25:
            _add_relief(build, centre, 1.3 * extent, material, axes, 0.12)
        elif draw < 0.3:
            for offset in rng.normal(0, 0.3 * extent, (25, 3)):
                tilt = Rotation.from_quat(rng.normal(size=4)).as_matrix()
                build.add(shapes.LEAF, centre + offset, extent * np.array([0.35, 0.15, 0.03]), material, tilt)
        else:
            size = extent * rng.uniform(0.3, 1, 3) * ((1.5, 0.08, 1.5) if draw < 0.42 else 1)
            build.add(_CLUTTER[rng.integers(len(_CLUTTER))], centre, size, material, axes)


def _add_bars(build: Builder, centre: np.ndarray, length: float, axes: np.ndarray) -> None:
    """One thin pole, or a railing of them."""
    thickness, material = build.footprint * build.between(1.2, 8), build.any_material(0.7)
    count = 1 if build.rng.random() < 0.6 else build.rng.integers(2, 8)
    pitch = thickness * build.rng.uniform(3, 8)
    for index in range(count):
        build.add(shapes.POLE, centre + axes[0] * pitch * index, (thickness, thickness, length), material, axes)


def _add_relief(
    build: Builder, centre: np.ndarray, extent: float, material: Material, axes: np.ndarray, roughness: float
) -> None:
    """A wavy sheet, like cloth or carved stone."""
    rng = build.rng
    xy = np.stack(np.meshgrid(*[np.linspace(-1, 1, 25)] * 2), axis=-1)
    waves = rng.normal(0, 1, (6, 2)) * np.geomspace(2, 9, 6)[:, None]
    height = np.sin(xy @ waves.T + rng.uniform(0, 6, 6)) @ np.geomspace(roughness, roughness / 6, 6)
    build.add(shapes.Solid(shapes.grid_triangles(np.dstack([xy, height]))), centre, extent, material, axes)

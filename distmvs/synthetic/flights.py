"""Survey flights over a town."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from distmvs.geometry import Camera
from distmvs.synthetic.rendering import look_at
from distmvs.synthetic.shapes import turn

Flight = Literal["mixed", "nadir", "oblique"]

ALTITUDE = 60.0
FOV = math.radians(60)
_ALONG, _ACROSS = 11.0, 20.0  # metres between photos and between strips
_ORBIT_VIEWS = 24  # in a full circle
_ORBIT_SPACING = 60.0


def plan_flight(flight: Flight, views: int, width: int, height: int, rng: np.random.Generator) -> list[Camera]:
    """Cameras in the order of flying. More views cover more ground, at the same overlap."""
    oblique = {"nadir": 0, "oblique": views, "mixed": views // 3 if views >= 9 else 0}[flight]
    poses = _strips(views - oblique) + _orbits(oblique)
    return [
        look_at(
            eye + rng.normal(0, 0.5, 3), aim + rng.normal(0, 0.8, 3), width, height, FOV, roll + rng.normal(0, 0.02)
        )
        for eye, aim, roll in poses
    ]


def _serpentine(count: int, along: float, across: float) -> list[tuple[np.ndarray, int]]:
    """Spots [3] that fill a near square about the origin, each with its strip's number."""
    strips = max(int(math.sqrt(count * along / across)), 1)
    length = math.ceil(count / strips)
    spots = []
    for index in range(count):
        strip, step = divmod(index, length)
        y = (step - (length - 1) / 2) * along * (-1) ** strip
        spots.append((np.array([(strip - (strips - 1) / 2) * across, y, 0]), strip))
    return spots


def _strips(count: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
    spots = _serpentine(count, _ALONG, _ACROSS)
    return [(np.add(spot, (0, 0, ALTITUDE)), spot, strip % 2 * math.pi) for spot, strip in spots]


def _orbits(count: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Circles that rise and dip, low enough to see the sky."""
    centres = _serpentine(math.ceil(count / _ORBIT_VIEWS), _ORBIT_SPACING, _ORBIT_SPACING)
    poses = []
    for index in range(count):
        centre, angle = centres[index // _ORBIT_VIEWS][0], 2 * math.pi * index / _ORBIT_VIEWS
        elevation = math.radians(40 + 13 * math.cos(4 * angle))
        offset = 1.1 * ALTITUDE * np.array([0, -math.cos(elevation), math.sin(elevation)]) @ turn(angle)
        poses.append((centre + offset, centre, 0.0))
    return poses

"""Which part of one photo can show what another sees."""

from itertools import product

import numpy as np

from distmvs.geometry.camera import Camera
from distmvs.geometry.depth_map import DepthRange
from distmvs.geometry.window import Window


def window_seen(camera: Camera, depth_range: DepthRange, other: Camera, margin: int) -> Window:
    """The pixels of `other` that all of `camera`'s pixels within the range fall on, and `margin` more."""
    corners = product((0, camera.width), (0, camera.height), [1], [1 / depth_range.near, 1 / depth_range.far])
    x, y, z = other.warp_from(camera) @ np.array(list(corners)).T
    if (z <= 0).any():
        return other.window if (z > 0).any() else Window(0, 0, 0, 0)
    pixels = np.array([x / z, y / z]).clip(-1e6, 1e6)
    (left, top), (right, bottom) = np.floor(pixels.min(1)), np.ceil(pixels.max(1))
    return Window(int(left), int(top), int(right - left), int(bottom - top)).grown(margin).intersection(other.window)

"""Views that repeat another. As sources or votes, they would agree with it about anything."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from distmvs.geometry import Camera, DepthRange

MAX_SHIFT = 1.0  # pixels by which anything in the depth range may move between two views of one viewpoint


def frustum_corners(camera: Camera, depth_range: DepthRange) -> tuple[np.ndarray, np.ndarray]:
    """The photo's corners [4, 2], and their world points [2, 4, 3] at the near and the far depth."""
    pixels = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (camera.width, camera.height)
    return pixels, camera.unproject(pixels, np.array(depth_range)[:, None])


def find_duplicates(cameras: Sequence[Camera], depth_ranges: dict[int, DepthRange]) -> dict[int, int]:
    """For each view that repeats an earlier one, that original."""
    centres = np.array([camera.centre for camera in cameras])
    tree = KDTree(centres)
    nearest = tree.query(centres, [2])[0][:, 0]
    originals: dict[int, int] = {}
    for view, depth_range in sorted(depth_ranges.items()):
        camera = cameras[view]
        radius = 2 * MAX_SHIFT * depth_range.near / camera.focal
        if view in originals or nearest[view] > radius:
            continue
        pixels, corners = frustum_corners(camera, depth_range)
        for other in tree.query_ball_point(centres[view], radius):
            if other > view and other not in originals:
                seen, depth = cameras[other].resized(camera.width, camera.height).project(corners)
                if (depth > 0).all() and np.abs(seen - pixels).max() < MAX_SHIFT:
                    originals[other] = view
    return originals

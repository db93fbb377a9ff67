"""Which views may overlap, judging by their poses alone."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from distmvs.geometry import Camera

SEARCHED = 256  # nearest cameras
MAX_TURN = 75  # degrees between two viewing directions
# Ranks by distance. They thin out, since the nearest frames of a video have next to no baseline.
RANKS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 12, 16, 22, 32, 56, 100)
SIMILAR_TURN, SIMILAR_COUNT = 30, 4


class Nearby:
    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._centres = np.array([camera.centre for camera in cameras])
        self._directions = np.array([camera.rotation[2] for camera in cameras])
        self._tree = KDTree(self._centres)

    @property
    def spatial_order(self) -> list[int]:
        return self._tree.indices.tolist()

    def candidates(self, view: int) -> list[int]:
        """Nearest first."""
        distances, others = self._tree.query(self._centres[view], range(1, min(SEARCHED, self._tree.n) + 1))
        relative = distances / max(distances[-1], 1e-300)
        # Rounded, so that ties go by name whatever the origin and scale. The view's own spot gives no baseline.
        others = others[np.lexsort((others, relative.round(6)))][np.count_nonzero(relative < 1e-6) :]
        cosines = self._directions[others] @ self._directions[view]
        facing = np.flatnonzero(cosines > np.cos(np.radians(MAX_TURN)))
        # The other heads of an oblique rig are nearer than the next photos in the same direction, but overlap less.
        alike = np.flatnonzero(cosines > np.cos(np.radians(SIMILAR_TURN)))[:SIMILAR_COUNT]
        chosen = np.union1d(facing[[rank for rank in RANKS if rank < len(facing)]], alike)
        return others[chosen if len(chosen) else slice(2)].tolist()

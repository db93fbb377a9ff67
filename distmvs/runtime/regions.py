"""Tells when no view that is still to be checked can put points into a cell."""

from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import product

import numpy as np

from distmvs.planning.task import Plan
from distmvs.store.points import Cell

Bucket = tuple[int, int, int, int]  # a level, then the index of a cube of 2 ** level cells a side

_DEPTH_MARGIN = 1.25


class OpenRegions:
    """Each open view counts in the few cubes, of a size to suit it, that cover its frustum.

    A view's points can still stray outside. The cell that they reach is then reduced again, so this only saves work.
    """

    def __init__(self, plan: Plan, positions: Collection[int], cell_size: float) -> None:
        self._counts: Counter[Bucket] = Counter()
        self._waiting: defaultdict[Bucket, set[Cell]] = defaultdict(set)
        self._boxes = dict(zip(positions, _cell_ranges(plan, positions, cell_size), strict=True))
        for position in positions:
            self._counts.update(self._buckets(self._boxes[position]))
        self._levels = sorted({bucket[0] for bucket in self._counts})

    def holds_back(self, cell: Cell) -> bool:
        """If so, a later `close` returns the cell."""
        for level in self._levels:
            bucket = (level, cell[0] >> level, cell[1] >> level, cell[2] >> level)
            if self._counts.get(bucket):
                self._waiting[bucket].add(cell)
                return True
        return False

    def close(self, position: int) -> set[Cell]:
        """The view is checked. Returns the cells that may be free now."""
        freed: set[Cell] = set()
        if position in self._boxes:
            for bucket in self._buckets(self._boxes.pop(position)):
                self._counts[bucket] -= 1
                if not self._counts[bucket]:
                    freed |= self._waiting.pop(bucket, set())
        return freed

    @staticmethod
    def _buckets(box: list[list[int]]) -> list[Bucket]:
        """At most three along each axis."""
        level = max((max(high - low for low, high in box) - 1).bit_length() - 1, 0)
        spans = [range(low >> level, (high >> level) + 1) for low, high in box]
        return [(level, i, j, k) for i, j, k in product(*spans)]


def _cell_ranges(plan: Plan, positions: Collection[int], cell_size: float) -> list[list[list[int]]]:
    """[N][3][2]: on each axis, the lowest and the highest cell that each view's frustum reaches."""
    corners = np.empty((len(positions), 2, 4, 3))
    for row, position in enumerate(positions):
        task = plan.tasks[position]
        camera = plan.views[task.name].camera
        pixels = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (camera.width, camera.height)
        depths = np.array([[task.depth_range.near / _DEPTH_MARGIN], [task.depth_range.far * _DEPTH_MARGIN]])
        corners[row] = camera.unproject(pixels, depths)
    placed = plan.output.converted(corners.reshape(-1, 3)).reshape(-1, 8, 3) if positions else np.empty((0, 8, 3))
    cells = np.floor(np.nan_to_num(placed / cell_size, posinf=0, neginf=0)).astype(np.int64)
    return np.stack([cells.min(axis=1), cells.max(axis=1)], axis=-1).tolist()

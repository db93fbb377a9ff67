"""The views of a scene that trials work on, and the sparse points that are kept from them."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from distmvs.planning.task import ViewTask
from distmvs.scene.scene import Scene, SparsePoints

VIEWS_PER_PATCH = 12  # at least, so that most views of a patch keep their best neighbours
WITHHELD_EVERY = 5  # sparse points


def choose_views(tasks: Sequence[ViewTask], count: int) -> set[str]:
    """Patches of overlapping views, grown in turn from places that are spread along the work order."""
    neighbours = {task.name: task.neighbours for task in tasks}
    if len(tasks) <= count:
        return set(neighbours)
    fused = [task.name for task in tasks if task.neighbours]
    patches = max(count // VIEWS_PER_PATCH, 1)
    waiting = deque(deque([fused[(2 * patch + 1) * len(fused) // (2 * patches)]]) for patch in range(patches))
    chosen: set[str] = set()
    while waiting and len(chosen) < count:
        patch = waiting.popleft()
        while patch and patch[0] in chosen:
            patch.popleft()
        if patch:
            chosen.add(patch[0])
            patch.extend(neighbours[patch[0]])
            waiting.append(patch)
    return chosen


def sample_of(scene: Scene, names: Collection[str]) -> tuple[Scene, np.ndarray]:
    """The scene of those views alone, without some sparse points; and those of them [P, 3] that two views see."""
    kept = np.array([view.name in names for view in scene.views])
    points = scene.points.with_views_renumbered(np.where(kept, np.cumsum(kept) - 1, -1))
    used, point_index, observers = np.unique(points.point_index, return_inverse=True, return_counts=True)
    xyz, is_withheld = points.xyz[used], used % WITHHELD_EVERY == 0
    given = ~is_withheld[point_index]
    sample = replace(
        scene,
        views=tuple(view for view in scene.views if view.name in names),
        points=SparsePoints(xyz, point_index[given].astype(np.int32), points.view_index[given]),
        left_out={},
        hints={name: hint for name, hint in scene.hints.items() if name in names},
    )
    return sample, xyz[is_withheld & (observers >= 2)]

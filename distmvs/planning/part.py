"""The part of a scene that the user asked for: named views, a box or polygons."""

import difflib
import fnmatch
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.planning.duplicates import frustum_corners
from distmvs.planning.output import Output
from distmvs.planning.polygon import read_polygon
from distmvs.planning.task import ViewTask
from distmvs.scene.scene import Scene

SPARE_NEIGHBOURS = 2  # a chosen view is served if enough of its best neighbours, give or take these, have a map


def output_of(scene: Scene, config: SceneConfig) -> Output:
    polygon = (
        read_polygon(config.polygon, scene.georeference.result if scene.georeference else None)
        if config.polygon
        else None
    )
    return Output(scene.georeference, config.box, polygon)


def named_views(scene: Scene, patterns: Sequence[str]) -> set[str]:
    """All of the scene's names, those left out included, where there are no patterns."""
    names = {view.name for view in scene.views} | set(scene.left_out)
    chosen = set() if patterns else names
    for pattern in patterns:
        matching = {pattern} if pattern in names else set(fnmatch.filter(names, pattern))
        if not matching:
            example = difflib.get_close_matches(pattern, sorted(names)[:20_000], n=1, cutoff=0)[0]
            raise InputError(
                f"--view {pattern}", "names no view", f"Give a path below the photos' folder, like {example}"
            )
        chosen |= matching
    return chosen


def tasks_for_part(
    tasks: dict[str, ViewTask], scene: Scene, named: set[str], output: Output, min_views: int
) -> list[ViewTask]:
    """The tasks of the named views that see the region, and of the fewest others that let their points be confirmed."""
    chosen = [view for view in scene.views if view.name in named and view.name in tasks]
    if chosen and output.is_clipped:
        corners = np.array([frustum_corners(view.camera, tasks[view.name].depth_range)[1] for view in chosen])
        chosen = [
            view for view, touches in zip(chosen, output.touches(corners.reshape(-1, 8, 3)), strict=True) if touches
        ]
        if not chosen:
            centres = output.converted(np.array([view.camera.centre for view in scene.views]))
            low, high = (
                ", ".join(f"{value:.10g}" for value in end.round(3)) for end in (centres.min(0), centres.max(0))
            )
            remedy = f"Give it in the points' coordinates; the cameras lie between ({low}) and ({high})"
            raise InputError("--polygon" if output.polygon else "--box", "lies where no view looks", remedy)

    contributing = {view.name for view in chosen}
    mapped, needed = set(contributing), min_views - 1
    for view in chosen:
        best = tasks[view.name].neighbours[: needed + SPARE_NEIGHBOURS]
        missing = needed - sum(name in contributing for name in best)
        mapped.update([name for name in best if name not in contributing][: max(missing, 0)])
    return [
        replace(
            task, neighbours=tuple(name for name in task.neighbours if name in mapped and task.name in contributing)
        )
        for task in tasks.values()
        if task.name in mapped
    ]

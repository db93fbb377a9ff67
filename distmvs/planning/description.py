"""What `distmvs plan` prints."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from distmvs.config import Config
from distmvs.models.registry import model_settings
from distmvs.planning.estimate import estimate
from distmvs.planning.task import Plan
from distmvs.scene.georeference import parse_crs
from distmvs.scene.scene import Scene
from distmvs.scene.solving.photo_set import PhotoSet

LISTED_VIEWS = 50


def describe(scene: Scene, plan: Plan, config: Config, cores: int) -> dict[str, Any]:
    cameras = {task.name: plan.views[task.name].camera.limited_to(config.max_size) for task in plan.tasks}
    pixels: Counter[str] = Counter()
    for task in plan.tasks:
        pixels[task.model] += cameras[task.name].width * cameras[task.name].height
    return {
        "scene": scene.source,
        "views": len(plan.tasks),
        "sparse_points": len(scene.points.xyz),
        "models": dict(Counter(task.model for task in plan.tasks)),
        "crs": plan.crs,
        "heights": plan.output.heights,
        "point_spacing": plan.point_spacing,
        "estimate": asdict(estimate(pixels, cores)),
        "left_out": plan.left_out,
        "notes": list(plan.notes),
        "tasks": [
            {
                "name": task.name,
                "width": cameras[task.name].width,
                "height": cameras[task.name].height,
                "model": task.model,
                "reason": task.reason,
                "depth_range": list(task.depth_range),
                "sources": list(task.sources),
                "neighbours": list(task.neighbours),
            }
            for task in plan.tasks
        ],
    }


def describe_photos(photo_set: PhotoSet, config: Config, cores: int) -> dict[str, Any]:
    """The same for photos whose poses a run has yet to solve, so with no tasks."""
    pixels = 0
    for width, height, _ in photo_set.headers:
        pixels += round(width * height * min((config.max_size or math.inf) / max(width, height), 1) ** 2)
    count = len(photo_set.photos)
    model = config.model if config.model != "auto" else "photometric"
    model_settings(config, model)
    return {
        "scene": str(photo_set.folder),
        "views": count,
        "sparse_points": 0,
        "models": {config.model: count},
        "crs": None,
        "heights": None,
        "point_spacing": None,
        "estimate": asdict(estimate({model: pixels}, cores, photos_to_pose=count)),
        "left_out": photo_set.left_out,
        "notes": ["These photos have no poses yet. A run solves them first, and keeps them in its folder"],
        "tasks": [],
    }


def as_text(description: dict[str, Any]) -> str:
    cost = description["estimate"]
    facts = {
        "Scene": description["scene"],
        "Work": f"{description['views']:,} views, {cost['megapixels']:,.1f} megapixels",
        "Models": ", ".join(f"{model} for {count:,} views" for model, count in description["models"].items()),
        "Time": f"about {timedelta(seconds=round(cost['seconds']))} on {cost['cores']} CPU cores",
        "Storage": f"about {_size(cost['total_bytes'])}: {_size(cost['tile_bytes'])} of tiles, "
        f"{_size(cost['point_bytes'])} of points, {_size(cost['intermediate_bytes'])} of intermediates",
    }
    if description["crs"]:
        facts |= {"CRS": parse_crs(description["crs"], "the CRS").name, "Heights": description["heights"]}
    lines = [*_task_table(description["tasks"]), ""] if description["tasks"] else []
    lines += [f"{label + ':':9}{fact}" for label, fact in facts.items()]
    return "\n".join(lines + remarks(description["notes"], description["left_out"]))


def remarks(notes: Sequence[str], left_out: dict[str, str]) -> list[str]:
    return [f"Note: {note}." for note in notes] + [f"Left out: {name}: {why}." for name, why in left_out.items()]


def _task_table(tasks: list[dict[str, Any]]) -> list[str]:
    rows = [("View", "Size", "Depth", "Model", "Sources")] + [
        (
            task["name"],
            f"{task['width']}x{task['height']}",
            "{:.4g} to {:.4g}".format(*task["depth_range"]),
            f"{task['model']} ({task['reason']})",
            ", ".join(task["sources"]),
        )
        for task in sorted(tasks, key=lambda task: task["name"])[:LISTED_VIEWS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return lines + [f"... and {len(tasks) - LISTED_VIEWS:,} more; --json lists them all"] * (len(tasks) > LISTED_VIEWS)


def _size(count: float) -> str:
    unit, name = next(
        (unit, name) for unit, name in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")) if count >= unit or unit == 1e6
    )
    return f"{count / unit:,.1f} {name}"

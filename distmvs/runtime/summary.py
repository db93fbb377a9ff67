"""Publishes a finished graph as the result: its indexes first, and the manifest last."""

from __future__ import annotations

import json
import platform
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from distmvs.config import Config
from distmvs.errors import DistmvsError
from distmvs.location import without_secrets
from distmvs.runtime.graph import WorkGraph
from distmvs.runtime.progress import Progress
from distmvs.runtime.steps import Stage
from distmvs.store.manifest import Manifest, publish_index
from distmvs.store.points import POSITION

_LIBRARIES = ("distmvs", "numba", "numpy", "opencv-python-headless", "pyarrow", "ray", "torch")


def provenance(config: Config) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "platform": f"{sys.platform} {platform.machine()}"}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return {"settings": json.loads(config.model_dump_json(), object_hook=_without_secrets), "versions": versions}


def publish_result(
    graph: WorkGraph, progress: Progress, run_id: str, about: dict[str, Any], failure: DistmvsError | None
) -> Manifest:
    out, plan, entries = graph.stock.out, graph.recipes.plan, graph.stock.entries
    parts = list(_part_lines(graph))
    survivors: Counter[str] = Counter()
    for record in graph.checked.values():
        survivors.update(record["survivors"])
    summary = {
        "points": sum(part["points"] for part in parts),
        "views": len(plan.tasks),
        "left_out": dict(sorted(plan.left_out.items())),
        "models": dict(Counter(task.model for task in plan.tasks)),
        "survivors": dict(survivors),
        "bad_points": survivors["owned"] - survivors["sound"],
        "failure": failure and failure.args,
        "seconds": progress.snapshot()["seconds"],
        "stage_seconds": dict(progress.seconds),
        "made": {stage: progress.made[stage] for stage in Stage},
        "remade": progress.remade,
        **{event: progress.events[event] for event in ("actors_started", "actors_lost", "retries")},
        "peak_worker_memory": progress.peak_memory,
        "bytes": {
            "tiles": sum(entries[path].bytes for path in graph.recipes.paths[Stage.REFINE]),
            "points": sum(part["bytes"] for part in parts),
        },
        "crs_name": _crs_name(plan.crs),
        "camera_crs": plan.output.camera_crs,
        "heights": plan.output.heights,
        "notes": progress.notes,
        "weights": graph.recipes.weights,
        **about,
    }
    indexes = (_view_lines(graph), parts, graph.stock.lines(graph.nodes))
    with ThreadPoolExecutor(len(indexes)) as threads:
        views, points, objects = threads.map(partial(publish_index, out), indexes)
    manifest = Manifest(
        run=run_id,
        views=views,
        points=points,
        objects=objects,
        cell_size=graph.recipes.cell_size,
        point_spacing=plan.point_spacing,
        crs=plan.crs,
        summary=json.loads(json.dumps(summary)),
    )
    manifest.publish(out)
    return manifest


def _view_lines(graph: WorkGraph) -> Iterator[dict[str, Any]]:
    recipes = graph.recipes
    for position, task in sorted(enumerate(recipes.tasks), key=lambda item: item[1].name):
        view = recipes.plan.views[task.name]
        entries = {stage: graph.stock.entries.get(paths[position]) for stage, paths in recipes.paths.items()}
        survivors = graph.checked[position]["survivors"] if position in graph.checked else {}
        yield {
            "name": task.name,
            "path": recipes.paths[Stage.REFINE][position],
            "camera": view.camera.limited_to(recipes.config.max_size).as_json(),
            "view": view.as_json(),
            "model": task.model,
            "reason": task.reason,
            "sources": task.sources,
            "neighbours": task.neighbours,
            "depth_range": task.depth_range,
            "points": survivors.get("kept", 0),
            "survivors": survivors,
            "seconds": {stage: round(entry.seconds, 4) for stage, entry in entries.items() if entry and entry.seconds},
        }


def _part_lines(graph: WorkGraph) -> Iterator[dict[str, Any]]:
    for cell, nodes in sorted(graph.parts.items()):
        for node in nodes:
            entry = graph.stock.entries[node.path]
            line = {"path": node.path, "cell": cell, "points": entry.record["points"], "bytes": entry.bytes}
            for bound, corner in (("min", "low"), ("max", "high")):
                line |= {f"{bound}_{axis}": value for axis, value in zip(POSITION, entry.record[corner], strict=True)}
            yield line


def _without_secrets(table: dict[str, Any]) -> dict[str, Any]:
    return {name: without_secrets(value) if isinstance(value, str) else value for name, value in table.items()}


def _crs_name(crs: str | None) -> str | None:
    """An authority code as it is, or the name that WKT opens with."""
    return crs.split('"')[1] if crs and '"' in crs else crs

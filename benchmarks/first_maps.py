"""Scores a model's own depth maps against a scene's truth, in one process and without Ray.

    python benchmarks/first_maps.py MODEL SCENE... [--every 4] [--set models.rmvsnet.weights=FILE] [--errors DIR]

`depth` is the percentage of true depths that are found to within 0.5%, or in two-view scenes one pixel of disparity.
"""

import json
import resource
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from distmvs.cache import ByteCache
from distmvs.cli.options import Assignments, build_config
from distmvs.kernels.device import open_device
from distmvs.models.registry import model_settings, model_spec
from distmvs.planning.plan import make_plan
from distmvs.scene.loading import load_photo
from distmvs.scene.reading import read_scene


def true_depth(folder: Path, row: dict) -> np.ndarray:
    """0 where unknown or sky."""
    code = cv2.imread(str(folder / row["file"]), cv2.IMREAD_UNCHANGED)
    low, high = row["inverse_depth"]
    return np.where(code > 1, 1 / (low + (code - 2.0) / 65533 * (high - low)), 0)


def errors_in_tolerances(found: np.ndarray, true: np.ndarray, how: dict) -> np.ndarray:
    """NaN where the truth is unknown."""
    found = np.maximum(cv2.resize(found, true.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT), 1e-9)
    true = np.where(true > 0, true, np.nan)
    if "disparity_pixels" in how:
        return (1 / true - 1 / found) * how["focal_times_baseline"] / how["disparity_pixels"]
    return (found - true) / (0.005 * true)


def error_picture(rgb: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The photo in grey: red where the depth is too far, blue where too near, and paler within three tolerances."""
    picture = cv2.cvtColor(cv2.resize(rgb, errors.shape[::-1]), cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2)
    for limit, pale in ((1, 170), (3, 0)):
        picture[errors > limit], picture[errors < -limit] = (pale, pale, 255), (255, pale, pale)
    return picture


def main(
    model: str,
    scenes: list[Path],
    every: Annotated[int, typer.Option(help="Score every n-th view.")] = 1,
    views: Annotated[str, typer.Option(help="Score only the views whose name fits this pattern.")] = "*",
    refine: Annotated[bool, typer.Option(help="Keep a model's own refinement on.")] = False,
    errors: Annotated[Path | None, typer.Option(help="Write pictures of the errors here.")] = None,
    threads: int = 1,
    assignments: Assignments = None,
) -> None:
    config = build_config(None, assignments, {"model": model, "refine.enabled": refine})
    estimator = model_spec(model).load(model_settings(config, model), open_device(False, threads), ByteCache(1 << 30))
    scores = []
    for folder in scenes:
        plan = make_plan(read_scene(str(folder), config.scene), config)
        tasks = {Path(task.name).stem: task for task in plan.tasks}
        how = json.loads((folder / "truth" / "truth.json").read_text())
        sizes, seconds = [], []
        rows = [row for row in how["views"] if fnmatch(Path(row["file"]).stem, views)]
        for row in rows[(every - 1) // 2 :: every] or rows[:1]:
            task = tasks[Path(row["file"]).stem]
            photo, *sources = (load_photo(plan.views[name], config.max_size) for name in (task.name, *task.sources))
            started = time.process_time()
            depth = estimator.estimate(photo, sources, task.depth_range).depth
            seconds.append(time.process_time() - started)
            error = errors_in_tolerances(depth, true_depth(folder / "truth", row), how)
            sizes.append(np.abs(error[np.isfinite(error)]))
            if errors:
                errors.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(errors / f"{folder.name}-{Path(task.name).stem}.png"), error_picture(photo.rgb, error))
        size = np.concatenate(sizes)
        scores.append(100 * np.mean(size < 1))
        figures = {
            "depth": scores[-1],
            "within_3x": 100 * np.mean(size < 3),
            "core_seconds_per_view": np.median(seconds),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        rounded = {name: round(float(value), 2) for name, value in figures.items()}
        print(json.dumps({"scene": folder.name, "views": len(sizes)} | rounded), flush=True)
    if len(scores) > 1:
        print(json.dumps({"mean_depth": round(float(np.mean(scores)), 2)}))


if __name__ == "__main__":
    typer.run(main)

"""What each PointFlow iteration gains, and what the fine ones cost on a region and on the whole photo.

python benchmarks/point_flow.py SCENE... [--every 5]
"""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from first_maps import errors_in_tolerances, true_depth

from distmvs.cache import ByteCache
from distmvs.cli.options import Assignments, build_config
from distmvs.kernels.device import CpuDevice
from distmvs.models.pointmvsnet import SPEC
from distmvs.models.registry import model_settings
from distmvs.planning.plan import make_plan
from distmvs.scene.loading import load_photo
from distmvs.scene.reading import read_scene

TENTH = (0.342, 0.342, 0.658, 0.658)  # of the photo's area


def recording(estimates: Any, record: list[tuple[np.ndarray, float]]) -> Any:
    """`PointMVSNet.estimates`, noting each map and the core-seconds that it took."""

    def wrapped(*arguments: Any) -> Any:
        record.clear()
        started = time.process_time()
        for each in estimates(*arguments):
            record.append((each.depth[0].numpy(), time.process_time() - started))
            yield each
            started = time.process_time()

    return wrapped


def main(
    scenes: list[Path],
    every: Annotated[int, typer.Option(help="Use every n-th view.")] = 1,
    assignments: Assignments = None,
) -> None:
    config = build_config(None, assignments, {"model": "pointmvsnet"})
    settings, record = model_settings(config, config.model), []
    whole, foveated = (
        SPEC.load(settings.model_copy(update={"region": region}), CpuDevice(), ByteCache(1 << 28))
        for region in (None, TENTH)
    )
    for model in (whole, foveated):
        model.network_model.network.estimates = recording(model.network_model.network.estimates, record)
    for folder in scenes:
        plan = make_plan(read_scene(str(folder), config.scene), config)
        tasks = {Path(task.name).stem: task for task in plan.tasks}
        how = json.loads((folder / "truth" / "truth.json").read_text())
        errors, seconds = [], []
        for row in how["views"][(every - 1) // 2 :: every] or how["views"][:1]:
            task, true = tasks[Path(row["file"]).stem], true_depth(folder / "truth", row)
            photo, *sources = (load_photo(plan.views[name], config.max_size) for name in (task.name, *task.sources))
            fine = []
            for model in (foveated, whole):
                model.estimate(photo, sources, task.depth_range)
                fine.append(sum(spent for depth, spent in record if depth.size > record[0][0].size))
            seconds.append(fine)
            maps = (depth * task.depth_range.near for depth, _ in record)
            errors.append([np.abs(errors_in_tolerances(depth, true, how))[true > 0] for depth in maps])
        error = np.concatenate(errors, axis=1)  # [iterations + 1, pixels]
        figures = {
            "mean_error_in_tolerances": error.mean(axis=1),
            "depth": 100 * (error < 1).mean(axis=1),
            "fine_core_seconds_tenth_and_whole": np.median(seconds, axis=0),
        }
        print(json.dumps({"scene": folder.name} | {k: v.round(3).tolist() for k, v in figures.items()}), flush=True)


if __name__ == "__main__":
    typer.run(main)

"""Depth maps for trials: ordinary runs in a shared store, with a note of what each map cost when it was made."""

import json
import posixpath
from collections import defaultdict
from statistics import fmean, median
from typing import Any

from distmvs.config import Config
from distmvs.config.stages import FusionConfig
from distmvs.location import Location
from distmvs.result import Result
from distmvs.runtime.driver import reconstruct
from distmvs.runtime.steps import Estimate, Outcome, Refine, Step
from distmvs.runtime.worker import Worker
from distmvs.scene.scene import Scene

_COSTS = "costs"


class CostedWorker(Worker):
    """A manifest has such times too, but trials that share a store replace each other's manifests."""

    def run(self, step: Step, frugal: bool = False) -> Outcome:
        outcome = super().run(step, frugal)
        if isinstance(step, Estimate | Refine) and outcome.error is None:
            cores = 1 if self.shape.gpus else self.shape.threads / self.shape.lanes
            cost = {"seconds": outcome.seconds * cores, "first": step.first if isinstance(step, Refine) else None}
            _cost_file(self.out, step.path).publish(json.dumps(cost).encode())
        return outcome


def depth_settings(config: Config) -> dict[str, Any]:
    """All that a run's depth maps and lists of neighbours follow from."""
    return config.model_dump(mode="json", exclude={"fusion", "runtime"})


def make_depth(scene: Scene, store: Location, config: Config, progress: bool = False) -> tuple[Result, float]:
    """The run, and the core-seconds that its maps took, whether they are new or reused."""
    runtime = config.runtime.model_copy(update={"report": False})
    usual = config.model_copy(update={"fusion": FusionConfig(), "runtime": runtime})
    result = reconstruct(scene, store, usual, progress=progress, make_worker=CostedWorker)
    by_model = defaultdict(list)
    for view in result.views.values():
        if (cost := _cost(store, view.path)) is not None:
            by_model[view.model].append(cost)
    # Medians, because a worker's first maps also pay for loading or compiling the kernels.
    return result, len(result.views) * fmean(map(median, by_model.values()), list(map(len, by_model.values())))


def _cost(store: Location, path: str) -> float | None:
    """None where a worker was lost between storing a map and its cost."""
    try:
        cost = json.loads(_cost_file(store, path).read_bytes())
    except FileNotFoundError:
        return None
    first = _cost(store, cost["first"]) if cost["first"] else 0
    return None if first is None else cost["seconds"] + first


def _cost_file(store: Location, path: str) -> Location:
    return store / _COSTS / f"{posixpath.basename(path).partition('.')[0]}.json"

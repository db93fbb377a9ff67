"""A run's progress as Ray metrics, which Prometheus reads from the driver's node."""

from typing import Any

from ray.util.metrics import Gauge


class Metrics:
    def __init__(self, run_id: str) -> None:
        def gauge(name: str, description: str, *tags: str) -> Gauge:
            return Gauge(f"distmvs_{name}", description, tag_keys=("run", *tags)).set_default_tags({"run": run_id})

        self._done = gauge("steps_done", "Steps whose object is stored", "stage")
        self._total = gauge("steps_total", "Steps known to be needed", "stage")
        self._actors = gauge("actors", "Actors that are ready")
        self._left_out = gauge("views_left_out", "Views that are left out")
        self._seconds_left = gauge("seconds_left", "Estimated time to the end")

    def update(self, snapshot: dict[str, Any]) -> None:
        for stage, counts in snapshot["stages"].items():
            self._done.set(counts["done"], {"stage": stage})
            self._total.set(counts["total"], {"stage": stage})
        self._actors.set(snapshot["actors"])
        self._left_out.set(len(snapshot["left_out"]))
        self._seconds_left.set(snapshot["seconds_left"])

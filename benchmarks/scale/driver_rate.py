"""The driver's pace and memory over about 100,000 steps that do nothing, through the real scheduler and Ray actors."""

import argparse
import time

from benchmarks.scale.measuring import peak_mb, show, timed
from benchmarks.scale.pretend_city import Idle, survey_graph
from distmvs.config import Config
from distmvs.runtime.progress import Progress
from distmvs.runtime.scheduler import Scheduler
from distmvs.runtime.session import private_ray


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--views", type=int, default=26_400, help="each gives about 3.8 steps")
    views, config = parser.parse_args().views, Config()
    with private_ray():
        from distmvs.runtime.ray_pool import RayPool

        with timed() as figures:
            start = time.process_time()
            graph, progress = survey_graph(views), Progress(print, time.monotonic())
            progress.counts = graph.counts
            assert not Scheduler(RayPool(graph.stock.out, config, print, True, Idle), config, progress).run(graph)
            driver = time.process_time() - start
    steps = progress.made.total()
    rates = {"per_second": steps / figures["seconds"], "per_cpu_second": steps / figures["cpu_seconds"]}
    show(f"{steps} steps", **figures, **rates, per_driver_cpu_second=steps / driver, driver_mb=peak_mb())


if __name__ == "__main__":
    main()

"""What `distmvs submit` adds to a run on a cluster that has the package. Prints a line of JSON.

python -m benchmarks.submitting
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from distmvs.synthetic.scenes import write_town
from tests.jobs.ray_head import quiet_head

REPEATS = 3


def main() -> None:
    with tempfile.TemporaryDirectory() as name, quiet_head() as head:
        folder = Path(name)
        scene, job = folder / "scene", folder / "job.yaml"
        write_town(scene, views=6, width=160, height=120, flight="nadir")
        job.write_text(json.dumps({"scene": str(scene), "settings": {"model": "photometric"}}))

        def seconds(*arguments: object) -> float:
            command, started = [sys.executable, "-m", "distmvs", *map(str, arguments)], time.perf_counter()
            subprocess.run(command, env=os.environ | head.env, check=True, stdout=sys.stderr)
            return time.perf_counter() - started

        options = "--address", head.address, "--model", "photometric"
        run = median(seconds("run", scene, folder / f"run-{n}", *options) for n in range(REPEATS))
        submit = median(seconds("submit", job, "--set", f"out={folder}/job-{n}") for n in range(REPEATS))
    print(json.dumps({"run_seconds": run, "submit_seconds": submit, "added_seconds": submit - run}))


if __name__ == "__main__":
    main()

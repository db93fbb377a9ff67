"""Time and peak memory to read a large project in each format, and to plan the COLMAP one.

    python -m benchmarks.reading [--views 2000 20000] [--points-per-view 250] [--formats colmap_binary ...]

Each measurement has a process of its own. The photos are links to one small file, so their headers are read as in a
real project, but from a warm cache.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE, FOCAL, HEIGHT, SPACING = (320, 240), 300.0, 50.0, 12.0
FORMATS = ("colmap_binary", "colmap", "mvsnet", "opensfm", "nerfstudio", "metashape")


def write_project(folder: Path, kind: str, views: int, points_per_view: int) -> None:
    """A square nadir flight. Only the binary COLMAP model has sparse points, each seen by six views."""
    from distmvs.export.colmap_model import write_model
    from distmvs.geometry import Camera
    from tests.scene import project_writers as writers

    rng, columns, down = np.random.default_rng(0), round(views**0.5), np.diag([1.0, -1, -1])
    centres = np.c_[np.transpose(np.divmod(np.arange(views), columns)) * SPACING, np.full(views, HEIGHT)]
    poses = {f"{index:08}.jpg": writers.pose_of(down, -down @ centre) for index, centre in enumerate(centres)}
    writers.blank_photos(folder, [f"blank {part}.jpg" for part in range(views // 50_000 + 1)], SIZE)
    (folder / "images").mkdir()
    for index, name in enumerate(poses):
        os.link(folder / f"blank {index // 50_000}.jpg", folder / "images" / name)
    if kind != "colmap_binary":
        writers.WRITERS[kind](folder, writers.Posed(SIZE, (FOCAL, FOCAL), (160, 120), poses))
        return
    xyz = np.repeat(centres * (1, 1, 0), points_per_view, axis=0)
    xyz += rng.uniform((-6, -SPACING, 0), (6, 0, 8), xyz.shape)
    own = np.arange(len(xyz)).reshape(views, -1)
    steps = np.array([row * columns + column for row in (-1, 0, 1) for column in (0, 1)])
    seen = []
    for index, centre in enumerate(centres):
        others = (index + steps)[(index + steps >= 0) & (index + steps < views)]
        seen.append(own[others[np.abs(centres[others] - centre).max(1) < 2 * SPACING]].ravel())
    cameras = {name: Camera(*SIZE, FOCAL, FOCAL, 160, 120, pose[:3, :3], pose[:3, 3]) for name, pose in poses.items()}
    write_model(folder / "sparse", cameras, xyz, np.zeros(xyz.shape, np.uint8), seen)


def measure(folder: str) -> dict[str, float]:
    from distmvs.config import Config
    from distmvs.planning.plan import make_plan
    from distmvs.scene.reading import read_scene

    clocks = [(time.perf_counter(), time.process_time())]
    scene = read_scene(folder)
    clocks.append((time.perf_counter(), time.process_time()))
    if len(scene.points.xyz):
        assert len(make_plan(scene, Config()).tasks) == len(scene.views)
    clocks.append((time.perf_counter(), time.process_time()))
    (read, read_cpu), (plan, plan_cpu) = np.diff(clocks, axis=0).tolist()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    counts = {"views": len(scene.views), "points": len(scene.points.xyz)}
    return counts | {"read s": read, "read CPU s": read_cpu, "plan s": plan, "plan CPU s": plan_cpu, "peak MB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--views", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--points-per-view", type=int, default=250)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    match arguments.step:
        case ["write", folder, kind, views]:
            return write_project(Path(folder), kind, int(views), arguments.points_per_view)
        case ["measure", folder]:
            return print(json.dumps(measure(folder)))

    command = [sys.executable, "-m", "benchmarks.reading", f"--points-per-view={arguments.points_per_view}", "--step"]
    for kind in arguments.formats:
        for views in arguments.views:
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([*command, "write", folder, kind, str(views)], check=True)
                figures = json.loads(subprocess.check_output([*command, "measure", folder]))
            print(f"{kind:14}", *(f"{name} {round(value, 2):<10,}" for name, value in figures.items()), flush=True)
    return None


if __name__ == "__main__":
    main()

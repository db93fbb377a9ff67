"""The bytes per pixel of `tiles/`, and the F1 that their rounding costs against maps stored all but exactly."""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import distmvs
from benchmarks.scale.measuring import PHOTOMETRIC, show, town
from distmvs.evaluation.evaluating import evaluate
from distmvs.store import tiles

ALL_BUT_EXACT = {"DEPTH_BITS": 22, "NORMAL_STEPS": 1 << 20, "CONFIDENCE_STEPS": 1 << 20}


def measure(title, scene, out):
    result = distmvs.reconstruct(scene, out, PHOTOMETRIC | {"runtime.in_process": True, "runtime.report": False})
    scores = evaluate(out, scene)
    pixels = sum(view.camera.width * view.camera.height for view in result.views.values())
    show(title, bytes_per_pixel=result.summary["bytes"]["tiles"] / pixels, f1=scores["f1"], points=result.point_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the scene, which is kept")
    parser.add_argument("--views", type=int, default=12)
    parser.add_argument("--size", type=int, nargs=2, default=[640, 480])
    arguments = parser.parse_args()
    scene = town(arguments.folder, arguments.views, *arguments.size, flight="mixed")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        measure("as stored", scene, f"{folder}/rounded")
        with mock.patch.multiple(tiles, **ALL_BUT_EXACT):
            measure("all but exact", scene, f"{folder}/exact")


if __name__ == "__main__":
    main()

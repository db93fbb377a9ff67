"""Speed and peak memory of `distmvs export`, and the viewer's time to a first picture, on clouds of any size.

    python benchmarks/exports.py [--millions 10 100] [--only ply laz copc dsm view] [--folder DIR]

The cloud is rolling ground with blocks on it, noisy in height and colour, in UTM. Times are of the whole command.
`view` needs Chromium and playwright. 100 million points take 7 GB of disk.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from distmvs.export.workers import Workers
from distmvs.report.overview import Overview
from distmvs.result import open_result
from distmvs.synthetic.stored_cloud import store_cloud

DISTMVS = [sys.executable, "-m", "distmvs"]
EXPORTS = {"ply": ["a.ply"], "laz": ["a.laz"], "copc": ["a.copc.laz"], "dsm": ["a.tif", "--kind", "dsm"]}
SPACING, CELL = 0.064, 64.0  # a million points to a cell


def ground(millions: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    rng, across = np.random.default_rng(0), int(np.ceil(np.sqrt(millions)))
    lattice = np.mgrid[:1000, :1000].reshape(2, -1)
    normal = rng.normal((0, 0, 1), 0.05, (10**6, 3))
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    grain = rng.normal(0, 8, (10**6, 1)) + rng.normal(0, 2, (10**6, 3))
    for index in range(millions):
        x, y = (lattice + rng.random(lattice.shape)) * SPACING + CELL * np.array(divmod(index, across))[:, None]
        z = 3 * np.sin(x / 30) * np.cos(y / 40) + 9 * ((x % 32 < 14) & (y % 25 < 11)) + rng.normal(0, 0.015, len(x))
        yield np.c_[x + 512_000, y + 5_120_000, z + 280], normal, grain + (100 + 8 * z[:, None]) * (1, 0.9, 0.7)


def time_export(run: Path, target: Path, options: list[str]) -> str:
    start = time.perf_counter()
    process = subprocess.Popen(
        [*DISTMVS, "export", run, target, *options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds, points = time.perf_counter() - start, open_result(run).point_count
    if status:
        sys.exit(messages.decode())
    size = target.stat().st_size
    target.unlink()
    return (
        f"{seconds:6.1f} s, {points / seconds / 1e6:5.1f}M points/s, {usage.ru_utime:.1f} + {usage.ru_stime:.1f} "
        f"CPU s (user + system), peak {usage.ru_maxrss / 1e3:.0f} MB, {size / points:.1f} bytes a point"
    )


def time_viewer(run: Path) -> str:
    """From starting the command, with a browser open already, to a screenshot that shows the cloud."""
    import cv2
    from playwright.sync_api import sync_playwright

    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.set_default_timeout(300_000)
        start = time.perf_counter()
        with subprocess.Popen([*DISTMVS, "view", run, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[1]
                serving = time.perf_counter() - start
                page.goto(url)
                page.get_by_text("Points").wait_for()
                while time.perf_counter() - start < 300:
                    shot = page.screenshot(clip={"x": 590, "y": 310, "width": 100, "height": 100})
                    blue, _, red, _ = cv2.mean(cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_COLOR))
                    if red > blue + 5:
                        return f"{time.perf_counter() - start:6.1f} s to a first picture, serving after {serving:.1f} s"
            finally:
                server.terminate()
    sys.exit("The viewer showed no picture")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--only", nargs="+", choices=[*EXPORTS, "view"], default=[*EXPORTS, "view"])
    parser.add_argument("--folder", type=Path, help="keep the clouds here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for millions in arguments.millions:
            run = (arguments.folder or Path(scratch)) / f"{millions}-million"
            if not (run / "manifest.json").exists():
                Overview.of(store_cloud(run, ground(millions), SPACING, CELL, "EPSG:32633"), Workers(), store=True)
            for name in arguments.only:
                file, *options = EXPORTS.get(name, [""])
                figures = time_export(run, Path(scratch) / file, options) if file else time_viewer(run)
                print(f"{millions:4} million  {name:5}{figures}", flush=True)


if __name__ == "__main__":
    main()

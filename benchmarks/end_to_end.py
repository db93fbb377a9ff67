"""Time per stage, peak memory and scores of any scene, through the CLI and through Python.

    python benchmarks/end_to_end.py SCENE [SCENE ...] [--model M ...] [--alone] [--set KEY=VALUE ...] [--scorer FILE]

The clock runs from the start of a new process to the exported PLY, Ray's start included. Scores come from
`distmvs evaluate` where SCENE/truth holds PFM depth maps, or from `--truth`. An outside `--scorer` is run as
`FILE SCENE CLOUD.ply` and `FILE SCENE DEPTH_FOLDER`, and prints one line of JSON.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

DISTMVS = [sys.executable, "-m", "distmvs"]
THROUGH_PYTHON = """
import sys, distmvs
from distmvs.cli.options import build_config
from distmvs.export.exporting import export
scene, out, cloud, *settings = sys.argv[1:]
export(distmvs.reconstruct(scene, out, build_config(None, settings, {})), cloud)
"""


def measure(commands: list[list[str]], log: Path) -> dict[str, float]:
    """Run the commands in turn. Memory is the most that all their processes held together, shared pages twice."""
    seconds, peak, cpu = [], 0, {}
    for command in commands:
        start = time.perf_counter()
        with log.open("w") as output:
            process = psutil.Popen(command, stdout=output, stderr=output)
        while True:
            held = 0
            with suppress(psutil.Error):
                for member in [process, *process.children(recursive=True)]:
                    held += member.memory_info().rss
                    cpu[member.pid] = sum(member.cpu_times()[:2])
            peak = max(peak, held)
            with suppress(psutil.TimeoutExpired):
                code = process.wait(0.25)
                break
        seconds.append(time.perf_counter() - start)
        if code not in (0, 3):
            sys.exit(f"{command[1:4]} failed:\n{log.read_text()}")
    figures = {"seconds": sum(seconds), "cpu s": sum(cpu.values()), "all MB": peak / 1e6}
    return figures | ({"export s": seconds[1]} if len(seconds) > 1 else {})


def last_json(command: list[object]) -> dict:
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def score(scene: str, folder: Path, arguments: argparse.Namespace) -> dict[str, float]:
    if arguments.scorer:
        subprocess.run(
            [*DISTMVS, "export", folder / "out", folder / "depth", "--kind", "depth"], check=True, capture_output=True
        )
        scores = last_json([sys.executable, arguments.scorer, scene, folder / "cloud.ply"])
        with suppress(subprocess.CalledProcessError):  # not every scene has true depths
            scores |= last_json([sys.executable, arguments.scorer, scene, folder / "depth"])
        return scores
    if truth := arguments.truth or (any(Path(scene).glob("truth/**/*.pfm")) and scene):
        scores = last_json([*DISTMVS, "evaluate", folder / "out", "--truth", truth, "--json"])
        shown = {name: scores[name] for name in ("precision", "recall", "f1")}
        return shown | ({"depth": scores["depth_within_0.5_percent"]} if "depth_maps" in scores else {})
    return {}


def benchmark(scene: str, through: str, settings: list[str], folder: Path) -> dict[str, float]:
    out, cloud = str(folder / "out"), str(folder / "cloud.ply")
    commands = [[sys.executable, "-c", THROUGH_PYTHON, scene, out, cloud, *settings]]
    if through == "cli":
        run = [*DISTMVS, "run", scene, out, *(f"--set={setting}" for setting in settings)]
        commands = [run, [*DISTMVS, "export", out, cloud]]
    figures = measure(commands, folder / "log")
    summary = json.loads((folder / "out" / "manifest.json").read_text())["summary"]
    stages = {f"{stage} s": seconds for stage, seconds in summary["stage_seconds"].items()}
    return figures | stages | {"worker MB": summary["peak_worker_memory"] / 1e6, "points": summary["points"]}


def as_table(rows: list[dict]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))

    def cell(name: str, value: object) -> str:
        if not isinstance(value, float):
            return f"{value:,}" if isinstance(value, int) else str(value)
        return f"{value:.{0 if name.endswith('MB') else 2 if abs(value) < 10 else 1}f}"

    lines = [names, ["---"] * len(names), *([cell(name, row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENE")
    parser.add_argument("--model", action="append", help="repeat it to compare models")
    parser.add_argument("--alone", action="store_true", help="also run each model without refinement")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    parser.add_argument("--through", choices=["cli", "python", "both"], help="default: both, or cli with --model")
    parser.add_argument("--scorer", metavar="FILE")
    parser.add_argument("--truth", metavar="T", help="as for `distmvs evaluate`")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the runs in this new folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    arguments = parser.parse_args()
    through = arguments.through or ("cli" if arguments.model else "both")

    rows = []
    ways = ["cli", "python"] if through == "both" else [through]
    refinements = ["yes", "no"] if arguments.alone else ["yes"]
    with tempfile.TemporaryDirectory() as scratch:
        for scene, model, refined, way in itertools.product(
            arguments.scenes, arguments.model or [None], refinements, ways
        ):
            folder = (arguments.keep or Path(scratch)) / str(len(rows))
            folder.mkdir(parents=True)
            settings = (
                arguments.settings + [f"model={model}"] * bool(model) + ["refine.enabled=false"] * (refined == "no")
            )
            row = {"scene": Path(scene).name, "model": model or "default", "through": way}
            row |= {"refined": refined} if arguments.alone else {}
            rows.append(row | benchmark(scene, way, settings, folder) | score(scene, folder, arguments))
            print(json.dumps(rows[-1]), file=sys.stderr)
    print(json.dumps(rows) if arguments.json else as_table(rows))


if __name__ == "__main__":
    main()

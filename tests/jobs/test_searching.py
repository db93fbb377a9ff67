"""`distmvs tune` on the real Ray Tune."""

import csv
import signal
from contextlib import suppress

import psutil
import pytest

import distmvs
from distmvs.config import Config
from distmvs.config.loading import load_settings
from distmvs.evaluation.evaluating import evaluate
from distmvs.training.config import TrainConfig

pytestmark = pytest.mark.tune

START = {"model": "photometric", "runtime.in_process": True}
POOR = START | {"fusion": {"min_views": 4, "min_confidence": 0.7}}
SPACE = {"fusion.min_views": {"low": 2, "high": 4}, "fusion.min_confidence": {"low": 0, "high": 0.7}}


def table(out):
    with open(out / "trials.csv") as file:
        return list(csv.DictReader(file))


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return
    raise AssertionError("".join(lines))


def test_an_interrupted_search_goes_on_to_better_settings(cli, job_file, tiny_town, tmp_path):
    out = tmp_path / "search"
    job = job_file(scene=str(tiny_town), out=str(out), settings=POOR, space=SPACE, parallel_trials=1, trials=1000)
    first = cli.start("tune", job)
    read_until(first, "Trial 3:")
    first.send_signal(signal.SIGINT)
    assert "Interrupted" in first.stdout.read()
    assert first.wait() == 130
    kept = {file: file.read_bytes() for file in (out / "trials").iterdir()}
    tiles = {file: file.stat().st_mtime_ns for file in out.glob("work/*/tiles/*")}

    assert f"Going on after {len(kept)} of" in cli("tune", job, "--set", f"trials={len(kept) + 8}")
    rows = table(out)
    assert [int(row["trial"]) for row in rows] == list(range(len(kept) + 8))
    assert len({row["fusion.min_confidence"] for row in rows}) == len(rows)
    assert {row["state"] for row in rows} == {"finished", "stopped"}
    assert all(file.read_bytes() == record for file, record in kept.items())
    assert tiles and tiles == {file: file.stat().st_mtime_ns for file in out.glob("work/*/tiles/*")}

    def true_f1(config):
        return evaluate(distmvs.reconstruct(tiny_town, tmp_path / "run", config).location, tiny_town)["f1"]

    assert true_f1(load_settings(Config, str(out / "best.yaml"))) > true_f1(POOR) + 5


@pytest.mark.long
def test_failed_trials_are_survived_and_time_is_traded(cli, job_file, tiny_town, tmp_path):
    out = tmp_path / "search"
    space = {"max_size": [80, 160], "scene.images": [None, str(tmp_path / "no photos")]}
    values = {"scene": str(tiny_town), "truth": str(tiny_town), "out": str(out), "space": space}
    process = cli.start(
        "tune", job_file(**values, settings={"model": "photometric"}, trials=12, time_weight=100, parallel_trials=2)
    )
    read_until(process, "Trial ")
    actors = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            actors += [child] if child.name().startswith("ray::Rounds") else []
    actors[0].kill()
    output = process.stdout.read()
    assert process.wait() == 0, output
    rows = table(out)
    failed = [row for row in rows if row["state"] == "failed"]
    by_input = [row for row in failed if "holds none of the project's" in row["error"]]
    assert len(rows) == 12 and by_input and len(failed) <= len(by_input) + 1  # the one that was killed
    assert load_settings(Config, str(out / "best.yaml")).max_size == 80
    assert len(list((out / "front").iterdir())) >= 2


@pytest.mark.long
def test_a_trainings_settings_are_searched(cli, job_file, tiny_training, tmp_path):
    out, space = tmp_path / "search", {"recipe.learning_rate": {"low": 1e-3, "high": 2e-2, "log": True}}
    settings = tiny_training | {
        "recipe.learning_rate": 1e-9,
        "steps": 40,
        "validate_every": 20,
        "validation_samples": 8,
    }
    cli(
        "tune",
        job_file(kind="tune-training", out=str(out), settings=settings, space=space, trials=3, parallel_trials=1),
    )
    assert table(out)[0]["rounds"] == "2"
    assert load_settings(TrainConfig, str(out / "best.yaml")).recipe["learning_rate"] >= 1e-3

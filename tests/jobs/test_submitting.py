"""`distmvs submit` against a real head."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import requests
from rig.results import same_points
from rig.s3 import upload_scene

import distmvs
from distmvs.location import Location
from distmvs.store.runs import read_status

pytestmark = pytest.mark.jobs

SETTINGS = {"model": "photometric", "runtime.cpus_per_actor": 1, "runtime.max_actors": 1}


@pytest.fixture(scope="module")
def expected(tiny_town, tmp_path_factory):
    return distmvs.reconstruct(tiny_town, tmp_path_factory.mktemp("python"), SETTINGS | {"runtime.in_process": True})


def all_jobs(head):
    return requests.get(f"{head.url}/api/jobs/", headers={"Authorization": f"Bearer {head.token}"}).json()


def test_a_job_on_s3_is_stopped_and_goes_on_to_the_same_points(
    head, cli, job_file, bucket, proxy, tiny_town, expected, tmp_path
):
    out = f"{bucket}/run $HOME; 'x'"
    job = job_file(scene=upload_scene(tiny_town, f"{bucket}/scene"), out=out, settings=SETTINGS)
    reached, release = threading.Event(), threading.Event()

    def hold_fusion(method, path):
        if method == "PUT" and "/work/owned/" in path:
            reached.set()
            release.wait()

    proxy.reset(before=hold_fusion)
    try:
        (job_id,) = cli("submit", job, "--detach", env=head.env).split()
        follower = cli.start("submit", job, env=head.env)
        assert "running already" in follower.stdout.readline()
        assert job_id in follower.stdout.readline()
        assert reached.wait(600)
        assert "Stopped" in cli("submit", "--stop", job_id, env=head.env)
    finally:
        release.set()
    assert "Interrupted" in follower.stdout.read()
    assert follower.wait() == 130
    assert read_status(Location(out))["state"] == "interrupted"

    output = cli("submit", job, env=head.env)
    result = distmvs.open_result(out)
    assert f"{result.point_count:,} points" in output
    assert result.summary["made"]["estimate"] < len(result.views)
    assert same_points(result, expected)
    cli("run", tiny_town, tmp_path / "cli", "--model", "photometric", "--set", "runtime.in_process=true")
    assert same_points(result, distmvs.open_result(tmp_path / "cli"))

    listed = json.loads(cli("submit", "--list", "--json", env=head.env))
    assert [row["status"] for row in listed if row["out"] == out] == ["stopped", "succeeded"]
    again = cli("submit", "--attach", listed[-1]["id"], env=head.env)
    assert again == output
    told = json.dumps(all_jobs(head)) + output
    assert head.token not in told and os.environ["AWS_SECRET_ACCESS_KEY"] not in told
    assert not any(bucket in job["entrypoint"] for job in all_jobs(head))


def test_the_head_listens_on_loopback_alone(head):
    processes = psutil.Process(head.pid).children(recursive=True)
    pids = {process.pid for process in processes}
    listening = [c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == psutil.CONN_LISTEN]
    assert listening and {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}


def test_a_wrong_token_is_named(head, cli):
    output = cli("submit", "--list", env=head.env | {"RAY_AUTH_TOKEN": "not-the-token"}, code=2)
    assert "refuses the token" in output and "not-the-token" not in output


def test_a_cluster_that_is_not_there_is_named(head, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        output = cli("submit", "--list", "--address", f"http://me:hunter2@{address}", env=head.env, code=2)
    assert f"{address}: cannot be reached" in output and "hunter2" not in output


@pytest.mark.long
def test_the_exit_code_is_the_jobs(head, cli, job_file, tiny_town, tmp_path):
    """The head is on this machine, so its paths may be used."""
    missing = job_file(scene=str(tmp_path / "nothing"), out=str(tmp_path / "out"))
    assert "does not exist" in cli("submit", missing, env=head.env, code=2)
    scene = shutil.copytree(tiny_town, tmp_path / "scene")
    next((scene / "images").iterdir()).unlink()
    partial = job_file(scene=str(scene), out=str(tmp_path / "out"), settings=SETTINGS)
    assert "1 view left out" in cli("submit", partial, env=head.env, code=3)
    assert "is no job" in cli("submit", "--attach", "nothing", env=head.env, code=2)
    assert "needs a token" in cli("submit", "--list", env=head.env | {"RAY_AUTH_MODE": "disabled"}, code=2)


@pytest.mark.long
def test_the_package_is_brought_to_a_cluster_that_lacks_it(head, cli, job_file, tiny_town, expected, tmp_path):
    copy = shutil.copytree(Path(distmvs.__file__).parent, tmp_path / "newer/distmvs")
    with open(copy / "runtime/actor.py", "a") as file:
        file.write(f"\nimport os\nopen({str(tmp_path)!r} + f'/imported-{{os.getpid()}}', 'w').close()\n")
    job = job_file(scene=str(tiny_town), out=str(tmp_path / "out"), settings=SETTINGS)
    output = cli("submit", job, env=head.env | {"PYTHONPATH": str(copy.parent), "PYTHONSAFEPATH": "1"})
    assert "this one is sent" in output
    assert len(list(tmp_path.glob("imported-*"))) == 2  # by the driver and by its actor
    assert same_points(distmvs.open_result(tmp_path / "out"), expected)


@pytest.mark.long
def test_plain_ray_job_submit(head, bucket, tiny_town, expected):
    scene, out = upload_scene(tiny_town, f"{bucket}/scene"), f"{bucket}/run"
    command = [Path(sys.executable).parent / "ray", "job", "submit", "--", "distmvs", "run", scene, out]
    subprocess.run([*command, "--model", "photometric"], env=os.environ | head.env, check=True)
    assert same_points(distmvs.open_result(out), expected)


@pytest.mark.long
@pytest.mark.tune
def test_a_search_is_submitted_and_keeps_its_results_on_s3(head, cli, job_file, bucket, tiny_town):
    scene, space = upload_scene(tiny_town, f"{bucket}/scene"), {"fusion.min_views": [2, 3]}
    job = job_file(scene=scene, out=f"{bucket}/search", space=space, trials=3, parallel_trials=1, settings=SETTINGS)
    assert f"--config {bucket}/search/best.yaml" in cli("submit", job, env=head.env)
    assert len(Location(f"{bucket}/search/trials").listing()) == 3


@pytest.mark.long
@pytest.mark.ray_train
def test_a_training_is_submitted_and_keeps_its_checkpoint_on_s3(head, cli, job_file, bucket, tiny_training):
    job = job_file(kind="train", out=f"{bucket}/trained", workers=2, settings=tiny_training)
    assert "step 12" in cli("submit", job, env=head.env)
    assert "checkpoint.safetensors" in Location(f"{bucket}/trained").listing()

import os
import secrets
import subprocess
import sys

import pytest
import yaml
from ray_head import end, quiet_head

from distmvs.synthetic.scenes import write_town
from distmvs.training.pool import write_pool


@pytest.fixture(scope="session")
def tiny_town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny_town") / "scene"
    write_town(folder, views=6, width=160, height=120, flight="nadir")
    return folder


@pytest.fixture(scope="session")
def tiny_training(tmp_path_factory):
    """In float32, and with the same number of planes for every sample."""
    pool = tmp_path_factory.mktemp("tiny_pool")
    write_pool(pool, groups=4, views=3, width=128, height=96)
    recipe = {"crop": [64, 64], "margin": 0, "batch_size": 2, "disparity": [24, 24], "bfloat16": False}
    return {"data": [str(pool)], "steps": 12, "validate_every": 4, "validation_samples": 2, "recipe": recipe}


@pytest.fixture
def job_file(tmp_path):
    def write(**values):
        file = tmp_path / f"job-{secrets.token_hex(4)}.yaml"
        file.write_text(yaml.safe_dump(values, sort_keys=False))
        return file

    return write


@pytest.fixture
def cli():
    """Runs `distmvs` to its end, or with `.start` in the background. Standard error is mixed into the output."""
    started = []

    def start(*arguments, env=None):
        command = [sys.executable, "-m", "distmvs", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}), **pipes))
        return started[-1]

    def run(*arguments, env=None, code=0):
        process = start(*arguments, env=env)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == code, output
        assert "Traceback" not in output, output
        return output

    run.start = start
    yield run
    for process in started:
        end(process)


@pytest.fixture(scope="module")
def head(s3_service):
    """It inherits the S3 server's keys."""
    with quiet_head() as started:
        yield started

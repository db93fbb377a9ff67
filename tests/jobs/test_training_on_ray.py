"""Several workers of the real Ray Train."""

import time
from contextlib import suppress

import psutil
import pytest
import torch

from distmvs.location import Location
from distmvs.models.network_spec import trainable_spec
from distmvs.models.weights import read_tensors
from distmvs.training.config import TrainConfig
from distmvs.training.trainer import build_network, train

pytestmark = pytest.mark.ray_train


def flat(tensors):
    return torch.cat([value.flatten() for _, value in sorted(tensors.items())])


def trained(folder):
    tensors, record = read_tensors(Location.of(folder / "checkpoint.safetensors"))
    return flat({name: value for name, value in tensors.items() if name.startswith("network/")}), record["progress"]


def test_two_workers_match_one_although_one_is_killed(cli, job_file, tiny_training, tmp_path):
    settings = tiny_training | {"steps": 40, "validate_every": 10}
    process = cli.start(
        "submit", job_file(kind="train", out=str(tmp_path / "two"), workers=2, settings=settings), "--here"
    )
    while not (tmp_path / "two/checkpoint.safetensors").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
    workers = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            workers += [child] if child.name().startswith("ray::RayTrainW") else []
    assert len(workers) == 2
    listening = {c.laddr.ip for worker in workers for c in worker.net_connections() if c.status == psutil.CONN_LISTEN}
    workers[1].kill()
    output = process.stdout.read()
    assert process.wait() == 0, output
    assert "restart from the last checkpoint" in output and "Traceback" not in output, output
    assert "step 10 " not in output.partition("restart from")[2] and "step 40 " in output, output
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}

    config = TrainConfig(**settings)
    train(config, Location.of(tmp_path / "one"))
    train(TrainConfig(**settings | {"recipe": settings["recipe"] | {"batch_size": 1}}), Location.of(tmp_path / "half"))
    (one, alone), (two, together), (half, _) = (trained(tmp_path / name) for name in ("one", "two", "half"))
    moved = (one - flat(build_network(trainable_spec(config.model), config).state_dict())).norm()
    for row, expected in zip(together["history"], alone["history"], strict=True):
        assert row["loss"] == pytest.approx(expected["loss"], rel=0.03)
        assert row["within_1px"] == pytest.approx(expected["within_1px"], abs=1.5)
    # A worker that kept its gradients to itself would end where half the batch leads.
    assert (one - two).norm() < 0.4 * moved < (one - half).norm()


@pytest.mark.long
def test_bad_data_ends_the_training_with_a_message(cli, job_file, tiny_training, tmp_path):
    job = job_file(
        kind="train", out=str(tmp_path), workers=2, settings=tiny_training | {"data": [str(tmp_path / "no")]}
    )
    output = cli("submit", job, "--here", code=2)
    assert "does not exist" in output and "restart" not in output

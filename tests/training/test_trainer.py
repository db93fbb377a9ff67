import csv
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

from distmvs.cache import ByteCache
from distmvs.errors import DistmvsError, InputError
from distmvs.kernels.device import CpuDevice
from distmvs.location import Location
from distmvs.models.network_spec import NetworkSpec
from distmvs.models.registry import model_names, model_spec
from distmvs.models.rmvsnet.network import RMVSNet
from distmvs.models.weights import read_tensors
from distmvs.training.config import TrainConfig
from distmvs.training.trainer import train

NETWORKS = [name for name in model_names() if isinstance(model_spec(name), NetworkSpec)]
RECIPE = {"crop": (64, 64), "margin": 0, "batch_size": 1, "sources": 2, "disparity": (16, 30)}


def settings(pool, **changes):
    usual = {"data": [str(pool)], "steps": 4, "validate_every": 2, "validation_samples": 2, "recipe": RECIPE}
    return TrainConfig(**usual | changes)


def checkpoint(folder):
    return read_tensors(Location.of(folder / "checkpoint.safetensors"))


def interrupt(row):
    raise KeyboardInterrupt


def test_an_interrupted_training_resumes_to_the_same_weights(pool, tmp_path):
    train(settings(pool), Location.of(tmp_path / "whole"))
    with pytest.raises(KeyboardInterrupt):
        train(settings(pool), Location.of(tmp_path / "resumed"), interrupt)
    assert checkpoint(tmp_path / "resumed")[1]["progress"]["step"] == 2
    train(settings(pool, loaders=1), Location.of(tmp_path / "resumed"))
    train(settings(pool, seed=1), Location.of(tmp_path / "reseeded"))
    whole, resumed, reseeded = (checkpoint(tmp_path / name)[0] for name in ("whole", "resumed", "reseeded"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert not torch.equal(whole["network/regulariser.first.weight"], reseeded["network/regulariser.first.weight"])


def test_training_raises_the_validation_score(pool, tmp_path):
    config = settings(pool, steps=60, validate_every=60, validation=str(pool), validation_samples=12)
    barely = train(config.model_copy(update={"steps": 1}), Location.of(tmp_path / "one"))
    assert train(config, Location.of(tmp_path / "sixty")).best["within_1px"] > barely.best["within_1px"] + 5


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_goes_on_from_its_shipped_weights(pool, tmp_path, name):
    train(settings(pool, model=name, init="shipped", steps=1), Location.of(tmp_path))
    spec = model_spec(name)
    spec.load(spec.settings(weights=str(tmp_path / "weights.safetensors")), CpuDevice(), ByteCache(0))
    before, after = (read_tensors(Location.of(f))[0] for f in (spec.shipped_weights, tmp_path / "weights.safetensors"))
    moves = [float((after[key] - before[key]).abs().max()) for key in before if key.endswith("weight")]
    assert 0 < max(moves) < 0.01


def test_the_paper_preset_trains(pool, tmp_path):
    config = settings(pool, preset="paper", architecture={"training_planes": 8}, steps=1)
    assert 0 < train(config, Location.of(tmp_path)).best["loss"] < 5


def test_a_loss_that_is_not_finite_stops_the_training_and_keeps_the_checkpoint(pool, tmp_path, monkeypatch):
    loss = RMVSNet.loss

    def failing(self, batch, step, progress):
        return {"loss": loss(self, batch, step, progress)["loss"] * (torch.nan if step == 3 else 1)}

    monkeypatch.setattr(RMVSNet, "loss", failing)
    with pytest.raises(DistmvsError, match=r"not finite at step 4\. The checkpoint of step 2 is kept"):
        train(settings(pool), Location.of(tmp_path))
    tensors, record = checkpoint(tmp_path)
    assert record["progress"]["step"] == 2 and all(tensor.isfinite().all() for tensor in tensors.values())


def test_another_trainings_folder_is_left_alone(pool, tmp_path):
    train(settings(pool, steps=1), Location.of(tmp_path))
    weights = (tmp_path / "weights.safetensors").read_bytes()
    with pytest.raises(InputError, match="another seed"):
        train(settings(pool, seed=1), Location.of(tmp_path))
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match="no checkpoint"):
        train(settings(pool), Location.of(tmp_path))
    assert (tmp_path / "weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "photometric"}, "has no weights"),
        ({"recipe": {"crop": (70, 64)}}, "multiples of 16"),
        ({"recipe": {"disparity": (9, -1)}}, "recipe.disparity"),
        ({"recipe": {"learnin_rate": 1}}, "did you mean recipe.learning_rate"),
        ({"shares": [1, 2]}, "one positive number for each"),
        ({"data": ["no/such/folder"]}, "does not exist"),
        ({"init": "shipped", "preset": "paper"}, "its own architecture"),
    ],
)
def test_bad_settings_are_named(pool, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(settings(pool, **changes), Location.of(tmp_path))


def test_the_command_needs_no_data_nor_ray_nor_pycolmap(tmp_path):
    code = "import sys; sys.modules.update(ray=None, pycolmap=None); from distmvs.cli.app import main; main()"
    arguments = ["train", "rmvsnet", "--steps", "2", "--set", "validate_every=1", "--set", "validation_samples=1"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    out = tmp_path / "trained-rmvsnet"
    assert f"models.rmvsnet.weights={out / 'weights.safetensors'}" in done.stdout
    assert [row["step"] for row in csv.DictReader((out / "curves.csv").read_text().splitlines())] == ["1", "2"]
    assert {"loss", "within_1px"} <= set(ElementTree.parse(out / "curves.svg").getroot().itertext())


def test_scores_from_other_validation_crops_do_not_choose_the_weights(pool, tmp_path, monkeypatch):
    scores = iter([90, 80, 50])
    monkeypatch.setattr("distmvs.training.trainer.validate", lambda *_: {"within_1px": next(scores)})
    for steps, recipe, kept in ((1, RECIPE, 1), (2, RECIPE, 1), (3, RECIPE | {"sources": 1}, 3)):
        train(settings(pool, steps=steps, recipe=recipe), Location.of(tmp_path))
        assert read_tensors(Location.of(tmp_path / "weights.safetensors"))[1]["origin"]["step"] == kept

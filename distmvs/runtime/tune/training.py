"""Trials of a training's settings. A round lasts until the next validation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from distmvs.config.jobs import TuneTrainingJob
from distmvs.config.loading import validate as validate_settings
from distmvs.config.loading import with_overrides
from distmvs.errors import InputError
from distmvs.kernels.device import open_device
from distmvs.location import Location
from distmvs.models.network_spec import NetworkSettings, trainable_spec
from distmvs.runtime.jobs.checks import training_recipe
from distmvs.store.layout import fingerprint
from distmvs.training import checkpoint
from distmvs.training.batches import make_batch
from distmvs.training.config import TrainConfig
from distmvs.training.data import split_data, with_default_pool
from distmvs.training.optimiser import Optimiser
from distmvs.training.step import validate
from distmvs.training.trainer import build_network, choose_recipe, train
from distmvs.tuning.space import Space


class _Pause(Exception):
    """The checkpoint is written, and the next round goes on from it."""


class Training:
    quality = checkpoint.SCORE

    def __init__(self, job: TuneTrainingJob) -> None:
        self.job = job
        self.space = Space.of(job.space, job.settings, training_recipe)
        self.space.refuse(("device", "loaders"), "never changes a result")
        self.space.refuse(("validation", "validation_samples", "validate_every"), "would change what is scored")
        self.start = validate_settings(TrainConfig, job.settings)
        if self.start.cpu_minutes or "cpu_minutes" in self.space.dimensions:
            raise InputError("cpu_minutes", "would give trials rounds that cannot be compared", "Use steps instead")
        self.rounds = math.ceil(self.start.steps / self.start.validate_every)

    def prepare(self, work: Location) -> Any:
        self._work = work
        if not self.start.data:
            self.start = with_default_pool(self.start, work)
        return [len(part.items) for part in split_data(self.start)[0]]

    def trial(self, number: int, changes: Mapping[str, Any]) -> Iterator[dict[str, float]]:
        torch.set_num_threads(self.job.cpus_per_trial)
        values = with_overrides(self.job.settings | {"data": self.start.data}, changes)
        config = validate_settings(TrainConfig, values | {"device": "cuda" if self.job.gpus_per_trial else "cpu"})
        out = self._work / f"trial-{number:04d}-{fingerprint(changes)[:8]}"
        for name in (checkpoint.WEIGHTS, checkpoint.CHECKPOINT):  # of an attempt that was cut short
            (out / name).remove()
        for done in range(1, self.rounds + 1):
            end = math.ceil(config.steps * done / self.rounds)

            def pause(row: dict[str, float], end: int = end) -> None:
                if row["step"] >= end:
                    raise _Pause

            with suppress(_Pause):
                train(config.model_copy(update={"validate_every": end}), out, pause)
            yield self._score(config, out)

    def _score(self, config: TrainConfig, out: Location) -> dict[str, float]:
        """On the starting recipe's crops. A trial's own validation would favour recipes whose crops are easy."""
        spec = trainable_spec(config.model)
        device = open_device(config.device == "cuda", self.job.cpus_per_trial)
        network = build_network(spec, config).to(device.name)
        progress = checkpoint.resume(out, config, network, Optimiser(network, choose_recipe(network, config)))
        recipe = training_recipe(self.job.settings).model_copy(update={"batch_size": 1})
        held_out = split_data(self.start)[1]
        samples = [
            make_batch([held_out], recipe, 0, index, augment=False).to(device.name)
            for index in range(self.start.validation_samples)
        ]
        settings = spec.settings()
        assert isinstance(settings, NetworkSettings)
        return {"quality": validate(network, samples, settings, device)[self.quality], "seconds": progress.cpu_seconds}

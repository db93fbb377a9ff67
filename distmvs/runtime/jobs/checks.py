"""What can be found wrong with a job before it starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from distmvs.config import Config
from distmvs.config.jobs import Job, RunJob, Search, TrainJob
from distmvs.config.loading import validate
from distmvs.errors import InputError
from distmvs.models.registry import model_settings
from distmvs.training.config import TrainConfig

if TYPE_CHECKING:
    from distmvs.models.network import Recipe


def check(job: Job) -> None:
    if isinstance(job, RunJob):
        run_settings(job.settings)
    elif isinstance(job, TrainJob):
        batch = training_recipe(job.settings).batch_size
        if batch < job.workers:
            cause = f"is {batch}, which cannot be split between {job.workers} workers"
            raise InputError("recipe.batch_size", cause, "It counts the samples of all workers together: raise it")
    elif isinstance(job, Search):
        from distmvs.runtime.tune.subject import subject_of

        subject_of(job)


def run_settings(values: Mapping[str, Any]) -> Config:
    config = validate(Config, values)
    for model in sorted({*config.models, config.model} - {"auto"}):
        model_settings(config, model)
    return config


def training_recipe(values: Mapping[str, Any]) -> Recipe:
    """Checks all of a training's settings but its files."""
    from distmvs.models.network_spec import trainable_spec
    from distmvs.training.trainer import build_network, choose_recipe

    config = validate(TrainConfig, values).model_copy(update={"init": None})
    return choose_recipe(build_network(trainable_spec(config.model), config), config)

"""Trains a network, from its settings to its weights."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean

import cv2
import torch

from distmvs.config.loading import validate as validate_settings
from distmvs.errors import DistmvsError, InputError
from distmvs.kernels.device import open_device
from distmvs.location import Location
from distmvs.models.network import Network, Recipe
from distmvs.models.network_spec import NetworkSettings, NetworkSpec, trainable_spec
from distmvs.models.weights import load_network
from distmvs.training import checkpoint
from distmvs.training.batches import batches, make_batch
from distmvs.training.config import TrainConfig
from distmvs.training.data import split_data, with_default_pool
from distmvs.training.optimiser import Optimiser
from distmvs.training.step import train_step, validate
from distmvs.training.team import Team

_GPU_LOADERS = 4


def train(
    config: TrainConfig,
    out: Location,
    report: Callable[[dict[str, float]], None] = lambda row: None,
    team: Team | None = None,
) -> checkpoint.Progress:
    """Start, or go on from the checkpoint in `out`. `report` gets a row of figures after each validation."""
    cv2.setNumThreads(0)  # crops are too small to share between threads
    spec, team = trainable_spec(config.model), team or Team()
    device = open_device(_uses_gpu(config), torch.get_num_threads())
    network = build_network(spec, config).to(device.name)
    recipe = choose_recipe(network, config)
    optimiser = Optimiser(network, recipe)
    progress = checkpoint.resume(out, config, network, optimiser)
    parts, held_out = split_data(config if config.data else with_default_pool(config, out))
    one = recipe.model_copy(update={"batch_size": 1})
    samples = [
        make_batch([held_out], one, 0, index, augment=False).to(device.name)
        for index in range(config.validation_samples)
    ]
    progress.note_validation(samples)
    settings = spec.settings()
    assert isinstance(settings, NetworkSettings)

    loaders = _GPU_LOADERS * (device.name != "cpu") if config.loaders is None else config.loaders
    stream = batches(parts, recipe, config.seed, range(progress.step, config.steps), loaders, team.share)
    losses: dict[str, list[float]] = defaultdict(list)
    started = time.process_time() - progress.cpu_seconds
    while progress.share_done(config) < 1:
        step = progress.step
        batch = next(stream).to(device.name)
        torch.manual_seed(hash((config.seed, step)))
        shared = partial(team.share_gradients, batch)
        figures = train_step(network, optimiser, batch, recipe, step, progress.share_done(config), shared)
        figures = team.mean(figures | {"cpu_seconds": time.process_time() - started})
        cpu_seconds = figures.pop("cpu_seconds")
        if not math.isfinite(figures["loss"]):
            raise _diverged(out, step, progress)
        for name, value in figures.items():
            losses[name].append(value)
        progress.step, progress.cpu_seconds = step + 1, cpu_seconds
        if progress.step % config.validate_every == 0 or progress.share_done(config) == 1:
            if not all(value.isfinite().all() for value in network.state_dict().values()):
                raise _diverged(out, step, progress)
            row = {"step": progress.step, "cpu_seconds": round(progress.cpu_seconds, 1)}
            row |= {name: fmean(values) for name, values in losses.items()}
            progress.history.append(row | validate(network, samples, settings, device))
            losses.clear()
            if team.rank == 0:
                checkpoint.save(out, config, network, optimiser, progress)
            report(progress.history[-1])
    return progress


def build_network(spec: NetworkSpec, config: TrainConfig) -> Network:
    kind = spec.network_class()
    if config.init:
        if config.architecture or config.preset != "shipped":
            raise InputError("--init", "brings its own architecture", "Leave out --preset and architecture settings")
        return load_network(kind, Location.of(spec.shipped_weights if config.init == "shipped" else config.init))
    torch.manual_seed(config.seed)
    preset = kind.presets[config.preset]
    return kind(validate_settings(type(preset), preset.model_dump() | config.architecture, prefix="architecture."))


def choose_recipe(network: Network, config: TrainConfig) -> Recipe:
    recipe = validate_settings(type(network.recipe), network.recipe.model_dump() | config.recipe, prefix="recipe.")
    multiple = network.size_multiple
    if any(side % multiple for side in (*recipe.crop, 2 * recipe.margin)) or min(recipe.crop) < max(2 * multiple, 16):
        cause = f"{config.model} needs sides of at least {max(2 * multiple, 16)} that are multiples of {multiple}"
        raise InputError("recipe.crop and twice recipe.margin", cause, "Change them")
    return recipe


def _uses_gpu(config: TrainConfig) -> bool:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda", "torch finds no GPU", "Install a CUDA build of torch, or use --device cpu")
    return config.device != "cpu" and torch.cuda.is_available()


def _diverged(out: Location, step: int, progress: checkpoint.Progress) -> DistmvsError:
    kept = f"The checkpoint of step {progress.history[-1]['step']} is kept" if progress.history else "Nothing was saved"
    remedy = f"{kept}; run again with a lower recipe.learning_rate"
    return DistmvsError(out, f"the loss was not finite at step {step + 1}", remedy)

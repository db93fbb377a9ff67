"""One step of training, and one validation. Neither touches a file."""

import math
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional as F

from distmvs.kernels.device import Device
from distmvs.models.layers.precision import mixed_precision
from distmvs.models.network import Batch, Network, Recipe
from distmvs.models.network_spec import NetworkSettings
from distmvs.training.optimiser import Optimiser, rate_factor

MAX_GRADIENT_NORM = 5.0


def train_step(
    network: Network,
    optimiser: Optimiser,
    batch: Batch,
    recipe: Recipe,
    step: int,
    progress: float,
    share_gradients: Callable[[Network], None] | None = None,
) -> dict[str, float]:
    """The network's losses. If "loss" is not finite, the parameters are as they were.

    Workers that train together pass `share_gradients`, which averages the parameters' gradients between them.
    """
    network.train().zero_grad()
    with mixed_precision(batch.depth.device.type, recipe.bfloat16):
        losses = network.loss(batch, step, progress)
    losses["loss"].backward()
    if share_gradients:
        share_gradients(network)
    norm = float(torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True))
    figures = {name: float(value.detach()) for name, value in losses.items()}
    if math.isfinite(norm) and math.isfinite(figures["loss"]):
        optimiser.step(rate_factor(step, progress))
        return figures
    return figures | {"loss": math.nan}


@torch.no_grad()
def validate(network: Network, samples: Sequence[Batch], settings: NetworkSettings, device: Device) -> dict[str, float]:
    """The percentage of true depths that inference finds to within 1 and 4 pixels of disparity. Batches hold one."""
    network.eval()
    errors = []
    for sample in samples:
        with mixed_precision(device.name, settings.bfloat16):
            depth = network.infer(*network.batch_features(sample), sample.rig, settings, device).depth
        found = F.interpolate(depth[None].float(), sample.depth.shape[1:], mode="nearest-exact")[0]
        known = sample.depth > 0
        errors.append((1 / found[known] - 1 / sample.depth[known]).abs() * sample.rig.disparity_rates().max())
    error = torch.cat(errors)
    return {f"within_{limit}px": 100 * float((error < limit).float().mean()) for limit in (1, 4)}

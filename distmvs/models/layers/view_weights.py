"""Correlation with several sources, each weighed per pixel by how well it matches there."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from distmvs.kernels.device import Device
from distmvs.models.layers.cost_volume import correlation
from distmvs.models.layers.hypotheses import channel_mean


class PeakWeights(nn.Sequential):
    """A source's weight [B, 1, 1, H, W], from the best and the mean of its cosines [B, G, D, H, W] near the pixel."""

    HALO = 2

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(8, 1, 3, padding=1))

    def forward(self, volume: Tensor) -> Tensor:
        similarity = channel_mean(volume.detach())
        summary = torch.stack([similarity.amax(1), similarity.mean(1)], -1).permute(0, 3, 1, 2)
        return (super().forward(summary).float() + 4 * summary[:, :1] - 3).sigmoid()[:, None]


def weighted_correlation(
    maps: Sequence[Tensor],
    warps: Tensor,
    inverse_depth: Tensor,
    groups: int,
    weigh: Callable[[Tensor], Tensor],
    device: Device | None,
) -> tuple[Tensor, list[Tensor]]:
    """The weighted mean [B, G, D, H, W] and the weights. `maps` are the reference's and then the sources'."""
    weights = []
    for s, source in enumerate(maps[1:]):
        volume = correlation(maps[0], source, warps[:, s], inverse_depth, groups, device)
        weights.append(weigh(volume))
        weight = torch.cat([weights[-1].movedim(1, -1)] * groups, -1).movedim(-1, 1)  # laid out as the volume is
        if s == 0:
            total, total_weight = volume * weight, weight
        else:
            total, total_weight = total.addcmul_(volume, weight), total_weight + weight
    return total * (1 / (total_weight + 1e-5)), weights

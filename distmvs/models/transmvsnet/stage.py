"""One stage of the cascade: match, weigh the views, merge and regularise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.kernels.device import Device
from distmvs.models.layers.hypotheses import channel_mean
from distmvs.models.layers.unet3d import UNet3d, conv3d_bn_relu
from distmvs.models.layers.view_weights import PeakWeights, weighted_correlation
from distmvs.models.transmvsnet.architecture import Architecture

_FIRST_GAIN = 8.0  # logits per unit of correlation


class VolumeWeights(nn.Sequential):
    """A source's weight [B, 1, 1, H, W]: the best score of any of its correlations [B, G, D, H, W]."""

    def __init__(self, groups: int) -> None:
        super().__init__(conv3d_bn_relu(groups, 16, 1), conv3d_bn_relu(16, 8, 1), nn.Conv3d(8, 1, 1))

    def forward(self, volume: Tensor) -> Tensor:
        return super().forward(volume).float().amax(2, keepdim=True).sigmoid()


class Stage(nn.Module):
    def __init__(self, architecture: Architecture, level: int, channels: int) -> None:
        super().__init__()
        a = architecture
        self.groups = a.groups
        self.weigh = PeakWeights() if a.weights_per_stage else None if level else VolumeWeights(a.groups)
        self.guide = nn.Conv2d(channels, a.guides - 1, 1) if a.guides else None
        self.unet = UNet3d(a.groups + a.guides, a.unets[level])
        self.gain = nn.Parameter(torch.ones(())) if a.quick_start else None
        if a.quick_start:
            nn.init.zeros_(self.unet.logit.weight)

    def merge(
        self,
        maps: Sequence[Tensor],
        warps: Tensor,
        inverse_depth: Tensor,
        weights: Sequence[Tensor],
        device: Device | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The sources' weighted mean correlation [B, G, D, H, W], and their weights.

        `maps` are the reference's and then the sources'. A stage that does not weigh views enlarges `weights`.
        """
        earlier = (F.interpolate(weight.detach(), (1, *maps[0].shape[2:])) for weight in weights)
        weigh = self.weigh or (lambda _: next(earlier))
        return weighted_correlation(maps, warps, inverse_depth, self.groups, weigh, device)

    def forward(self, volume: Tensor, reference: Tensor, offsets: Tensor) -> Tensor:
        """Logits [B, D, H, W] in float32. `offsets` are the hypotheses' steps from a smooth surface."""
        inputs = volume
        if self.guide is not None:
            context = self.guide(reference)[:, :, None].expand(-1, -1, *volume.shape[2:])
            parts = volume, context, (offsets[:, None] / 3).clamp(-2, 2).expand_as(volume[:, :1])
            inputs = torch.cat([part.movedim(1, -1).to(context.dtype) for part in parts], -1).movedim(-1, 1)
        logits = self.unet(inputs.contiguous(memory_format=torch.channels_last_3d)).float()
        return logits if self.gain is None else logits + _FIRST_GAIN * self.gain * channel_mean(volume)

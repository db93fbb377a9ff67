"""A photo's features: one map for the coarse volume, and the levels that PointFlow fetches from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.models.layers.hypotheses import unit_features
from distmvs.models.layers.pyramid import Encoder, FeaturePyramid, local_contrast, standardise
from distmvs.models.pointmvsnet.architecture import Architecture

_CONTRAST_CELL = 16


class PhotoFeatures(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        a = self.architecture = architecture
        self.encoder = Encoder(a.encoder, normalised=a.batch_norm)
        widths = self.encoder.widths
        self.head = nn.Conv2d(widths[-1], a.coarse_width, 3, padding=1, bias=False)
        if a.flow_width:
            self.pyramid = FeaturePyramid(widths, [a.flow_width] * len(widths), enlarge="bilinear")
        else:
            self.flow_encoder = Encoder(a.encoder, normalised=a.batch_norm)
            self.flow_head = nn.Conv2d(widths[-1], a.coarse_width, 3, padding=1, bias=False)
        self.fetched_width = a.flow_width or widths[-3] + widths[-2] + a.coarse_width

    def forward(self, images: Tensor) -> list[Tensor]:
        """The coarse volume's map, then PointFlow's from fine to coarse."""
        a = self.architecture
        images = local_contrast(images, _CONTRAST_CELL) if a.quick_start else standardise(images)
        images = images.contiguous(memory_format=torch.channels_last)
        maps = self.encoder(images)
        if a.flow_width:
            levels = self.pyramid(maps)
        else:
            *levels, last = self.flow_encoder(images)[-3:]
            levels.append(self.flow_head(last))
        return [unit_features(m) if a.quick_start else m.float() for m in (self.head(maps[-1]), *levels)]

    def at_stride(self, features: Sequence[Tensor], stride: int) -> Tensor:
        """The map [B, C, H, W] that an iteration fetches from."""
        coarse, *levels = features
        if self.architecture.flow_width:
            return levels[stride.bit_length() - 1]
        size = [side * self.architecture.coarse_stride // stride for side in coarse.shape[2:]]
        return torch.cat([F.interpolate(level, size, mode="bilinear") for level in levels], 1)

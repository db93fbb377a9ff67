"""A photo's features before the transformer, and the pathway after it. Lists run from coarse to fine."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.models.layers.pyramid import Encoder, conv_bn_relu, local_contrast
from distmvs.models.transmvsnet.architecture import Architecture
from distmvs.models.transmvsnet.deformable import DeformableConv

_CONTRAST_CELL = 16


def receptive_field_module(inputs: int, widths: Sequence[int], kernel: int) -> nn.Sequential:
    """A plain convolution and then deformable ones, of which the last is bare. Without widths it does nothing."""
    layers: list[nn.Module] = [conv_bn_relu(inputs, widths[0], kernel)] if widths else []
    for before, after in pairwise(widths):
        layers += [DeformableConv(before, after), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*(layers[:-2] or layers))


class PhotoFeatures(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.quick_start = architecture.quick_start
        self.encoder = Encoder(architecture.encoder, normalised=architecture.encoder_norm)
        widths = self.encoder.widths[::-1]
        self.lateral = nn.ModuleList(nn.Conv2d(width, widths[0], 1) for width in widths[1:] if architecture.pyramid)
        if architecture.pyramid:
            widths = [widths[0]] * len(widths)
        plans = list(zip(widths, architecture.receptive_field, (1, 3, 3), strict=True))
        self.receptive_field = nn.ModuleList(receptive_field_module(*plan) for plan in plans)
        self.widths = [layers[-1] if layers else inputs for inputs, layers, _ in plans]

    def forward(self, images: Tensor) -> list[Tensor]:
        images = local_contrast(images, _CONTRAST_CELL) if self.quick_start else images
        maps = self.encoder(images.contiguous(memory_format=torch.channels_last))[::-1]
        for level, lateral in enumerate(self.lateral, 1):
            maps[level] = F.interpolate(maps[level - 1], scale_factor=2) + lateral(maps[level])
        for level, module in enumerate(self.receptive_field):
            if module:
                maps[level] = maps[level] + module(maps[level]) if self.quick_start else module(maps[level])
        return maps


class Pathway(nn.Module):
    """Carries the transformed coarse features down to the finer scales."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(nn.Conv2d(above, width, 1, bias=False) for above, width in pairwise(widths))
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, bias=False) for width in widths[1:])

    def forward(self, coarse: Tensor, finer: Sequence[Tensor]) -> list[Tensor]:
        maps = [coarse]
        for reduce, smooth, own in zip(self.reduce, self.smooth, finer, strict=True):
            maps.append(smooth(F.interpolate(reduce(maps[-1]), own.shape[2:], mode="bilinear") + own))
        return maps

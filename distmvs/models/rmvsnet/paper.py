"""The `paper` preset's features and recurrent regulariser, as the authors' code has them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.kernels.device import Device
from distmvs.models.layers.conv_gru import ConvGRU
from distmvs.models.layers.cost_volume import variance
from distmvs.models.layers.hypotheses import Ladder
from distmvs.models.layers.pyramid import standardise

_WIDTHS = (8, 16, 32, 64, 128)
_CHANNELS_PER_GROUP = 8


class _Conv(nn.Conv2d):
    """Pads as TensorFlow does: at stride 2, the odd pixel goes right and below."""

    def forward(self, x: Tensor) -> Tensor:
        total = self.kernel_size[0] - self.stride[0]
        if total % 2:
            return super().forward(F.pad(x, (total // 2, total - total // 2) * 2))
        return F.conv2d(x, self.weight, padding=total // 2)


class _Transposed(nn.ConvTranspose2d):
    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(x)[..., :-1, :-1]


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(_Conv(inputs, outputs, kernel, stride, bias=False), _norm(outputs), nn.ReLU(inplace=True))


def _pair(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_block(inputs, outputs), _block(outputs, outputs))


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(channels // _CHANNELS_PER_GROUP, channels)


class PaperFeatures(nn.Module):
    """A U-Net, then a head that gives 32 channels at a quarter of the size."""

    def __init__(self) -> None:
        super().__init__()
        trunk, rising = (3, *_WIDTHS[1:]), list(pairwise(reversed(_WIDTHS)))
        self.down = nn.ModuleList(_block(i, o, stride=2) for i, o in pairwise(trunk))
        self.side = nn.ModuleList(_pair(i, o) for i, o in zip(trunk, _WIDTHS, strict=True))
        self.up = nn.ModuleList(nn.Sequential(_Transposed(i, o, 3, 2, bias=False), _norm(o)) for i, o in rising)
        self.merge = nn.ModuleList(_pair(i, o) for i, o in rising)
        head = (_block(8, 16, 5, 2), _block(16, 16), _block(16, 16), _block(16, 32, 5, 2), _block(32, 32))
        self.head = nn.Sequential(*head, _Conv(32, 32, 3, bias=False))

    def forward(self, images: Tensor) -> tuple[Tensor]:
        x = standardise(images)
        skips = [self.side[0](x)]
        for level, down in enumerate(self.down, 1):
            x = down(x)
            skips.append(self.side[level](x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return (self.head(x).to(torch.float32, memory_format=torch.channels_last),)


class PaperRegulariser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.grus = nn.ModuleList(ConvGRU(i, o) for i, o in pairwise((32, 16, 4, 2)))
        self.logit = nn.Conv2d(2, 1, 3, padding=1)

    def forward(
        self, reference: Tensor, sources: Sequence[Tensor], warps: Tensor, ladder: Ladder, device: Device | None
    ) -> Iterator[Tensor]:
        """Logits [B, 1, H, W] for the ladder's planes in order."""
        states = [None] * len(self.grus)
        for plane in ladder.inverse_depth(ladder.planes()).split(1, 1):
            x = -variance(reference, sources, warps, plane, device)[:, :, 0]
            for level, gru in enumerate(self.grus):
                x = states[level] = gru(x, states[level])
            yield self.logit(x).float()

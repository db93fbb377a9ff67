"""What the shipped preset derives from a photo alone. One small network serves every level of an image pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.kernels.patch_correlation import TAPS
from distmvs.kernels.plane_proposals import DIRECTIONS, RINGS
from distmvs.models.patchmatch_rl.matching import tap_offsets

LEVELS = 5
SPACING = 2
REACHES = (1, 3, 8, 20)
NEIGHBOUR_OFFSETS = [(dx * reach, dy * reach) for reach in REACHES for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1))]
CHANNELS, APPEARANCE = 16, 8
_DETAILS, _STEM, _WIDTH, _EMBEDDING = 12, 16, 32, 4
_GREY_LEVEL = 1 / 255


class Guide(NamedTuple):
    appearance: Tensor  # [B, H, W, APPEARANCE]
    affinity: Tensor  # [B, H, W, J] the logit that each neighbour lies on the pixel's plane


def image_pyramid(images: Tensor) -> list[Tensor]:
    levels = [images]
    for _ in range(LEVELS - 1):
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    return levels


class Describer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        grey, colour = torch.randn(_DETAILS, 1, 3, 3), torch.randn(_DETAILS, 3, 3, 3)
        self.detail = nn.Parameter(0.15 * grey + 0.05 * colour)
        self.matching = nn.Sequential(
            nn.Conv2d(_STEM, _WIDTH, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(_WIDTH, CHANNELS, 3, padding=1)
        )
        self.direct = nn.Parameter(torch.tensor([1.0] * _DETAILS + [0.2] * (_STEM - _DETAILS)))
        self.guiding = nn.Sequential(
            *(nn.Conv2d(_STEM, _STEM, 3, padding=1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(_STEM, _STEM, 3, padding=2, dilation=2), nn.ReLU(inplace=True)),
        )
        self.heads = nn.Conv2d(2 * _STEM, APPEARANCE + _EMBEDDING + 2 + 2 * RINGS + 2, 1)
        self.tap_bias = nn.Parameter(torch.zeros(TAPS))
        self.barrier_gain = nn.Parameter(torch.ones(RINGS))

    def stem(self, images: Tensor) -> Tensor:
        """Fine detail at unit contrast, the logarithm of that contrast, and the colour."""
        kernels = self.detail - self.detail.mean((2, 3), keepdim=True)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would round away a blank wall's detail
            detail = F.conv2d(F.pad(images, [1] * 4, "replicate"), kernels)
        energy = detail.square().mean(1, keepdim=True) + _GREY_LEVEL**2
        stem = torch.cat([detail * energy.rsqrt(), energy.log() / 4 + 2, 4 * images - 2], 1)
        return stem.contiguous(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> Tensor:
        """[B, CHANNELS, H, W] of unit length, so that a correlation is a cosine from the first step of training."""
        stem = self.stem(images)
        features = torch.addcmul(self.matching(stem).float(), stem, self.direct[:, None, None])
        return features * (features.square().sum(1, keepdim=True) + 1e-4).rsqrt()

    def guide(self, images: Tensor) -> tuple[Tensor, Guide]:
        """Patch attention and affinities fall with the difference in an embedding, and affinities across contours."""
        stem = self.stem(images)
        heads = self.heads(torch.cat([stem, self.guiding(stem)], 1)).float()
        appearance, rest = heads[:, :APPEARANCE], heads[:, APPEARANCE:].contiguous()
        embedding, contours, bias, gain, focus = rest.split([_EMBEDDING, 2, RINGS, RINGS, 2], 1)
        embedding = embedding + F.pad(10 * images, (0, 0, 0, 0, 0, _EMBEDDING - 3))
        distances = _differences(embedding, [*tap_offsets(SPACING), *NEIGHBOUR_OFFSETS]).log1p()

        rim = images.new_tensor([abs(dx) + abs(dy) for dx, dy in tap_offsets(1)])[:, None, None]
        attention = self.tap_bias[:, None, None] + rim * focus[:, :1] - distances[:, :TAPS] * focus[:, 1:].exp()

        barriers = _barriers(F.softplus(2 * contours - 4)).log1p().unflatten(1, (RINGS, DIRECTIONS))
        affinity = 2 + bias[:, :, None] - distances[:, TAPS:].unflatten(1, (RINGS, DIRECTIONS)) * gain[:, :, None].exp()
        affinity = (affinity - 2 * self.barrier_gain[:, None, None, None] * barriers).flatten(1, 2)
        maps = (part.permute(0, 2, 3, 1).contiguous() for part in (appearance, affinity))
        return attention.softmax(1).permute(0, 2, 3, 1), Guide(*maps)


def _differences(maps: Tensor, offsets: Sequence[tuple[int, int]]) -> Tensor:
    """[B, C, H, W] to [B, len(offsets), H, W]: the summed absolute difference to the pixel at each offset."""
    reach, (height, width) = max(max(offset) for offset in offsets), maps.shape[-2:]
    padded = F.pad(maps, [reach] * 4, "replicate")
    others = (padded[:, :, reach + dy : reach + dy + height, reach + dx : reach + dx + width] for dx, dy in offsets)
    return torch.stack([(other - maps).abs().sum(1) for other in others], 1)


def _barriers(contours: Tensor) -> Tensor:
    """[B, 2, H, W], the cost of a step in x and in y, to [B, J, H, W], the cost of the way to each neighbour."""
    along_x = _differences(contours[:, :1].cumsum(3), [offset for offset in NEIGHBOUR_OFFSETS if offset[0]])
    along_y = _differences(contours[:, 1:].cumsum(2), [offset for offset in NEIGHBOUR_OFFSETS if offset[1]])
    return torch.stack([along_x.unflatten(1, (RINGS, 2)), along_y.unflatten(1, (RINGS, 2))], 2).flatten(1, 3)

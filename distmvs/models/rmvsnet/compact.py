"""The shipped preset's features and recurrent regulariser."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.models.layers.conv_gru import ConvGRU
from distmvs.models.layers.hypotheses import unit_features
from distmvs.models.layers.pyramid import Encoder, FeaturePyramid, conv_relu, halved, local_contrast
from distmvs.models.rmvsnet.matching import STATISTICS, Matcher

CHANNELS = 16  # of every map that leaves this module
PLANES_PER_STEP = 2


class CompactMaps(NamedTuple):
    half: Tensor  # [B, CHANNELS, H / 2, W / 2] unit features to match
    quarter: Tensor
    half_context: Tensor  # what the photo alone says of surfaces and their edges
    quarter_context: Tensor


class CompactFeatures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        levels = [[(3, 16), (3, 16)], [(4, 32), (3, 32)], [(4, 32), (3, 32)]]
        self.encoder = Encoder(levels, inputs=8, normalised=False)
        self.pyramid = FeaturePyramid(self.encoder.widths, self.encoder.widths)
        self.half_head, self.quarter_head = (nn.Conv2d(width, CHANNELS, 3, padding=1) for width in (16, 32))
        self.half_context, self.quarter_context = conv_relu(16 + 8, CHANNELS), conv_relu(32, CHANNELS)

    def forward(self, images: Tensor, with_context: bool = True) -> CompactMaps:
        grey = (images[:, :1] + images[:, 1:2] + images[:, 2:]).contiguous() / 3
        colour = halved(images) * 4 - 2
        detail = F.pixel_unshuffle(local_contrast(grey), 2)
        x = torch.cat([detail, colour, torch.ones_like(colour[:, :1])], 1)  # the ones mark where padding begins
        x = x.contiguous(memory_format=torch.channels_last)
        half, quarter, _ = self.pyramid(self.encoder(x))
        matched = unit_features(self.half_head(half)), unit_features(self.quarter_head(quarter))
        if not with_context:
            return CompactMaps(*matched, *matched)
        return CompactMaps(
            *matched, self.half_context(torch.cat([half, x.to(half.dtype)], 1)), self.quarter_context(quarter)
        )


class CompactRegulariser(nn.Module):
    """A U-Net over each pair of planes, with a ConvGRU at 1/8 and at 1/16 of the photo's size.

    Its output is added to the mean cosine, so an untrained one leaves a plain winner-take-all sweep.
    """

    def __init__(self) -> None:
        super().__init__()
        self.guide = nn.Conv2d(CHANNELS, 2 * CHANNELS, 1)
        self.first = nn.Conv2d((PLANES_PER_STEP + 2) * STATISTICS, CHANNELS, 3, padding=1)
        self.down = nn.ModuleList(conv_relu(CHANNELS, CHANNELS, 4, 2) for _ in range(2))
        self.grus = nn.ModuleList(ConvGRU(CHANNELS, CHANNELS, normalised=False) for _ in range(2))
        self.up = nn.ModuleList(conv_relu(CHANNELS, CHANNELS) for _ in range(3))
        self.logit = nn.Conv2d(CHANNELS, PLANES_PER_STEP, 3, padding=1)
        self.sharpness = nn.Parameter(torch.tensor(2.0))  # its logarithm
        nn.init.zeros_(self.logit.weight)

    def forward(self, matcher: Matcher, context: Tensor, planes_at_once: int, learned: bool = True) -> Iterator[Tensor]:
        """Logits [B, d, H, W] for the ladder's planes in order. `planes_at_once` is a multiple of PLANES_PER_STEP."""
        bias, gate = (part.contiguous(memory_format=torch.channels_last) for part in self.guide(context).chunk(2, 1))
        gate, states, count = 2 * gate.sigmoid(), [None, None], matcher.ladder.count
        ahead = None
        for start in range(0, count, planes_at_once):
            wanted = min(planes_at_once, count - start)
            end = start + wanted + wanted % PLANES_PER_STEP + 1
            index = torch.arange(start - 1.0 if ahead is None else start + 1.0, end, device=context.device)
            costs = matcher.statistics(index.expand(len(context), -1)[..., None, None])
            costs = costs if ahead is None else torch.cat([ahead, costs], 1)
            ahead, logits = costs[:, -2:], costs[:, 1:-1, 0] * self.sharpness.exp()
            if learned:
                logits = logits + 4 * self._regularise(costs, bias, gate, states)
            yield logits[:, :wanted]

    def _regularise(self, costs: Tensor, bias: Tensor, gate: Tensor, states: list) -> Tensor:
        """A step reads its planes and one more on each side. All but the GRUs take the steps as one batch."""
        batch = len(costs)
        pairs = costs.unflatten(1, (-1, PLANES_PER_STEP)).flatten(2, 3).permute(1, 0, 3, 4, 2)
        pairs = pairs.to(bias.dtype, memory_format=torch.contiguous_format)
        x = self.first(torch.cat([pairs[:-1], pairs[1:]], -1).flatten(0, 1).permute(0, 3, 1, 2))
        skips = [(x.unflatten(0, (-1, batch)) + bias).flatten(0, 1).relu()]
        for level, (down, gru) in enumerate(zip(self.down, self.grus, strict=True)):
            x, outputs = down(skips[-1]), []
            for step in x.split(batch):
                states[level] = gru(step, states[level])
                outputs.append(states[level])
            skips.append(x + torch.cat(outputs))
        x = self.up[1](skips[1] + F.interpolate(self.up[2](skips[2]), scale_factor=2))
        x = (F.interpolate(x, scale_factor=2).unflatten(0, (-1, batch)) * gate).flatten(0, 1)
        logits = self.logit(self.up[0](skips[0] + x))
        return logits.unflatten(0, (-1, batch)).transpose(0, 1).flatten(1, 2).float()

"""What the shipped preset does after its sweep. Depths are indices on the sweep's ladder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.models.layers.hypotheses import enlarge, masked_mean
from distmvs.models.layers.pyramid import conv_relu
from distmvs.models.rmvsnet.compact import CHANNELS
from distmvs.models.rmvsnet.matching import STATISTICS, Matcher
from distmvs.models.rmvsnet.plane_fit import fit_planes

WIDTH = 32
_OFFSETS = (-0.5, -0.25, 0.0, 0.25, 0.5)
_HYPOTHESES = len(_OFFSETS) + 3
_TOLERANCE = 0.25  # planes: about a photo pixel of disparity


class Completed(NamedTuple):
    position: Tensor  # [B, H, W], as are the rest
    fitted: Tensor
    confidence_logit: Tensor


class Rematched(NamedTuple):
    position: Tensor  # [B, H, W]
    probability: Tensor  # [B, H, W]
    hypotheses: Tensor  # [B, D, H, W]
    logits: Tensor  # [B, D, H, W]


class Hourglass(nn.Module):
    """From the photo's context and some cues to hidden features, and outputs that start at zero."""

    def __init__(self, cues: int, outputs: int) -> None:
        super().__init__()
        self.first = conv_relu(CHANNELS + cues, WIDTH)
        self.coarse = nn.Sequential(
            conv_relu(WIDTH, WIDTH, 2, 2), conv_relu(WIDTH, WIDTH), conv_relu(WIDTH, WIDTH, 3, 1, 2)
        )
        self.last = conv_relu(WIDTH, CHANNELS)
        self.head = nn.Conv2d(CHANNELS, outputs, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    def forward(self, context: Tensor, cues: list[Tensor]) -> tuple[Tensor, Tensor]:
        stacked = torch.cat(cues, 1).to(context.dtype, memory_format=torch.channels_last)
        x = self.first(torch.cat([context, stacked], 1))
        hidden = self.last(x + F.interpolate(self.coarse(x), scale_factor=2))
        return hidden, self.head(hidden).to(torch.float32, memory_format=torch.contiguous_format)


class Completion(nn.Module):
    """Learns which depths to trust and where surfaces end, and fits planes to the trusted depths within them.

    This carries depth across blank and hidden surfaces, and takes the noise out of flat ones.
    """

    def __init__(self, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.net = Hourglass(STATISTICS + 8, 8)

    def forward(self, matcher: Matcher, context: Tensor, index: Tensor, probability: Tensor) -> Completed:
        with torch.no_grad():
            statistics, at, trust = matcher.statistics(index[:, None])[:, 0], index[:, None], probability[:, None]
            steps = [at.diff(dim=axis, prepend=at.narrow(axis, 0, 1)) for axis in (3, 2)]
            weight = trust**4 + 1e-3
            sums = F.avg_pool2d(F.avg_pool2d(torch.cat([weight * at, weight], 1), 4), 3, 1, 1)
            surroundings = F.interpolate(sums[:, :1] / sums[:, 1:], scale_factor=4, mode="bilinear")
            doubt = (1.001 - trust).log() / 3
            rivalry = matcher.rivalry(index, statistics[:, 0] * probability)
            cues = [statistics, trust, doubt, rivalry, *map(_compressed, (*steps, at - surroundings))]
            cues.append(_compressed(steps[0].abs() + steps[1].abs()))
        out = self.net(context, cues)[1] * 2
        weights = (10 * (out[:, 0] / 10).tanh()).exp() * weight[:, 0]
        fitted = fit_planes(index, weights, (out[:, 1:3] + 0.5).sigmoid(), self.rounds)
        moved = _compressed((fitted - index).detach().abs())
        blend = (out[:, 3] + out[:, 4] * moved + 1).sigmoid()
        return Completed(torch.lerp(index, fitted, blend), fitted, out[:, 5] + out[:, 6] * moved)


class Rematch(nn.Module):
    """Doubles a map's size. A pixel tries small steps from its depth, and the surfaces in front of and behind it."""

    def __init__(self) -> None:
        super().__init__()
        self.net = Hourglass(3 * _HYPOTHESES + 8, _HYPOTHESES)
        self.sharpness = nn.Parameter(torch.tensor(1.5))  # its logarithm

    def forward(self, matcher: Matcher, context: Tensor, coarse: Completed, swept: Tensor) -> Rematched:
        with torch.no_grad():
            at = coarse.position[:, None]
            start = enlarge(coarse.position, (context.shape[2], context.shape[3]), edge=0.4)[:, None]
            around = [F.max_pool2d(at, 3, 1, 1), -F.max_pool2d(-at, 3, 1, 1), swept[:, None]]
            others = F.interpolate(torch.cat(around, 1), scale_factor=2)
            hypotheses = torch.cat([start + start.new_tensor(_OFFSETS)[:, None, None], others], 1)
            trust = F.interpolate(coarse.confidence_logit[:, None], scale_factor=2).sigmoid()
            steps = [start.diff(dim=axis, prepend=start.narrow(axis, 0, 1)) for axis in (3, 2)]
        statistics = matcher.statistics(hypotheses)
        own = statistics[:, len(_OFFSETS) // 2, None]
        # Differences from the start keep the small gains that bfloat16 would round away.
        gains = 3 * (statistics[:, :, :3] - own[:, :, :3]).flatten(1, 2)
        cues = [gains, own[:, 0, ::3], trust, *map(_compressed, (others - start, *steps))]
        logits = 2 * self.net(context, cues)[1] + statistics[:, :, 0] * self.sharpness.exp()
        best = hypotheses.gather(1, logits.max(1, keepdim=True).indices)
        near = logits.softmax(1) * ((hypotheses - best).abs() < 0.8)
        total = near.sum(1)
        return Rematched((near * hypotheses).sum(1) / total, total, hypotheses, logits)


def depth_loss(index: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Grows ever more slowly, so that what can be put right counts for more than what cannot."""
    return masked_mean(((index - truth).abs() / (0.5 * _TOLERANCE)).log1p(), known)


def completion_loss(completed: Completed, truth: Tensor, known: Tensor) -> Tensor:
    """Confidence learns the chance of an error under about a pixel and a half. Sky counts as wrong."""
    right = known & ((completed.position - truth).abs() < 1.5 * _TOLERANCE)
    confidence = F.binary_cross_entropy_with_logits(completed.confidence_logit, right.float())
    return depth_loss(completed.position, truth, known) + 0.2 * (
        depth_loss(completed.fitted, truth, known) + confidence
    )


def rematch_loss(rematched: Rematched, truth: Tensor, known: Tensor) -> Tensor:
    misses = (rematched.hypotheses - truth[:, None]).abs()
    least = misses.amin(1, keepdim=True)
    likelihood = (rematched.logits.log_softmax(1) - (misses - least) / (1.5 * _TOLERANCE)).logsumexp(1)
    return 0.5 * (depth_loss(rematched.position, truth, known) - masked_mean(likelihood, known & (least[:, 0] < 1)))


def _compressed(planes: Tensor) -> Tensor:
    return (4 * planes).asinh().clamp(-5, 5) / 2

"""The rewards that train the two policies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from distmvs.models.layers.depth_maps import subsample
from distmvs.models.network import Batch
from distmvs.models.patchmatch_rl.compact_features import NEIGHBOUR_OFFSETS
from distmvs.models.patchmatch_rl.matching import tap_offsets
from distmvs.models.patchmatch_rl.planes import TOLERANCE, Grid, plane_gap
from distmvs.models.patchmatch_rl.search import Choice, Step

_NORMAL_SPREAD = math.radians(1.5)
_GREED = 3  # sharpens the policy whose expected reward is raised, towards the one that inference follows
_UNCHOSEN = 2  # the least trusted views, against which the chosen ones are weighed


class Truth(NamedTuple):
    """At one level."""

    planes: Tensor  # [B, H, W, 3]
    known: Tensor  # [B, H, W] 1 or 0
    visible: Tensor  # [B, H, W, S] bool

    @classmethod
    def of(cls, batch: Batch, grid: Grid) -> "Truth":
        middles = (..., slice(grid.stride // 2, None, grid.stride), slice(grid.stride // 2, None, grid.stride))
        overhang = (0, -batch.rig.width % grid.stride, 0, -batch.rig.height % grid.stride)
        depth, normal, visible = (F.pad(part, overhang) for part in (batch.depth, batch.normal, batch.visible))
        depth, normal = subsample(depth, grid.stride), normal[middles].permute(0, 2, 3, 1)
        known = (depth > 0) & (normal.abs().sum(-1) > 0)
        planes = grid.planes_of(grid.scale / torch.where(known, depth, 1), normal)
        return cls(planes, known.float(), visible[middles].permute(0, 2, 3, 1))


def paper_losses(steps: Sequence[Step], batch: Batch, step: int) -> dict[str, Tensor]:
    truths = _truths(steps, batch)
    depth_losses, normal_losses = [], []
    for (level, _, choice), truth in zip(steps, truths, strict=True):
        assert choice is not None
        grid, true_depth = level.grid, level.grid.depth(truth.planes)
        span = (grid.rig.far - grid.rig.near)[:, None, None]
        spread = torch.minimum(TOLERANCE * true_depth / truth.planes[..., 0] / 4, span / 256)
        candidates, true_normal = choice.proposal.candidates.unbind(3), grid.normal(truth.planes)
        errors = torch.stack([(grid.depth(plane) - true_depth).abs() / spread for plane in candidates], -1)
        cosines = torch.stack([(grid.normal(plane) * true_normal).sum(-1) for plane in candidates], -1)
        surprise = -choice.scores.softmax(-1).clamp(1e-5, 1 - 1e-5).log() * (-errors).exp()
        depth_losses.append(_mean(surprise.sum(-1), truth.known))
        normal_losses.append(
            _mean((surprise * (-cosines.clamp(-1, 1).acos() / _NORMAL_SPREAD).exp()).sum(-1), truth.known)
        )
    parts = _totals(depth=depth_losses, normal=normal_losses, views=view_losses(steps, truths, baseline=False))
    return {"loss": max(0.001, 0.999**step) * parts["depth"] + 100 * parts["normal"] + parts["views"], **parts}


def compact_losses(steps: Sequence[Step], batch: Batch) -> dict[str, Tensor]:
    """The same two rewards, and direct lessons for the parts that the paper lacks."""
    truths = _truths(steps, batch)
    planes, fits, confidence, visibility, affinity = [], [], [], [], []
    for (level, state, choice), truth in zip(steps, truths, strict=True):
        assert choice is not None and choice.proposal.fits is not None
        share = truth.known / math.sqrt(level.grid.stride)  # a coarse level has few pixels, and so noisy gradients
        true = truth.planes[..., None, :]
        planes.append(_mean(_plane_loss(choice, true), share, truth.known))
        gaps = plane_gap(choice.proposal.fits, true)
        errors = gaps / (gaps + TOLERANCE / 4) + gaps / (gaps + 4 * TOLERANCE)  # bounded: lost pixels teach nothing
        fits.append(_mean(errors.amin(-1) + 0.25 * errors.mean(-1), share, truth.known))
        right = 1 / (1 + ((state.planes[..., 0] - truth.planes[..., 0]) / TOLERANCE) ** 4)
        confidence.append(_mean(_cross_entropy(state.certainty, right), share, truth.known))
        if choice.visibility.requires_grad:
            visibility.append(_mean(_cross_entropy(choice.visibility, truth.visible).mean(-1), share, truth.known))
        if state.age == 1:
            together, known = _coplanar(truth)
            affinity.append(_mean(_cross_entropy(level.guide.affinity, together), known))
    views = view_losses(steps, truths, baseline=True)
    zero = [planes[0].new_zeros(())]
    parts = _totals(planes=planes, fits=fits, confidence=confidence, affinity=affinity)
    parts |= _totals(views=views or zero, visibility=visibility or zero)
    weights = {"planes": 1, "fits": 1, "confidence": 0.5, "affinity": 0.5, "views": 0.1, "visibility": 0.05}
    return {"loss": torch.stack([weights[name] * part for name, part in parts.items()]).sum() / len(steps), **parts}


def _plane_loss(choice: Choice, true: Tensor) -> Tensor:
    """The cross-entropy against the rewards, nearly normalised, and the reward that the policy misses."""
    # A sharp peak asks for precision, and a heavy tail lets pixels that are far from their surface learn too.
    rewards = (1 + plane_gap(choice.proposal.candidates, true) / (TOLERANCE / 2)) ** -2
    scores, rewards = choice.scores.movedim(-1, 0).contiguous(), rewards.movedim(-1, 0).contiguous()
    surprise = -(rewards * scores.log_softmax(0)).sum(0) / (rewards.sum(0) + 0.03)
    return 0.7 * surprise + 3 * (rewards.amax(0) - (rewards * (_GREED * scores).softmax(0)).sum(0))


def view_losses(steps: Sequence[Step], truths: Sequence[Truth], baseline: bool) -> list[Tensor]:
    """REINFORCE, with all later rewards as the return. `baseline` subtracts the mean return of the pixels around."""
    losses, later = [], None
    for (_, state, choice), truth in zip(reversed(steps), reversed(truths), strict=True):
        assert choice is not None
        reward = _surface_reward(state.planes, truth)[:, None]
        if later is not None and later.shape != reward.shape:
            later = F.avg_pool2d(later, 2, ceil_mode=True)
        later = reward if later is None else reward + later
        gain = later - F.avg_pool2d(later, 3, 1, 1, count_include_pad=False) if baseline else later
        losses.append(_mean(-gain[:, 0] * _view_log_chance(choice), truth.known * truth.visible.any(-1)))
    return losses[::-1]


def _surface_reward(planes: Tensor, truth: Truth) -> Tensor:
    """Of the mean gap to the true plane over the 3 x 3 adjacent rays."""
    gap, slope_x, slope_y = (planes - truth.planes).unbind(-1)
    error = torch.stack([(gap + dx * slope_x + dy * slope_y).abs() for dx, dy in tap_offsets(1)]).mean(0)
    return (-0.5 * (error / TOLERANCE).square()).clamp(min=-30).exp() * truth.known


def _view_log_chance(choice: Choice) -> Tensor:
    visibility = choice.visibility.sigmoid().clamp(min=1e-5)
    chosen = visibility.gather(-1, choice.views).sum(-1)
    lowest = visibility.topk(min(_UNCHOSEN, visibility.shape[-1]), largest=False).values.sum(-1)
    return (chosen / (chosen + lowest)).log()


def _coplanar(truth: Truth) -> tuple[Tensor, Tensor]:
    """How nearly each neighbour lies on the pixel's true plane, and whether that is known. Each is [B, H, W, J]."""
    reach, (height, width) = max(max(offset) for offset in NEIGHBOUR_OFFSETS), truth.known.shape[1:]
    disparity, slope_x, slope_y = truth.planes.unbind(-1)
    padded = F.pad(torch.stack([disparity, truth.known]), [reach] * 4)
    together, known = [], []
    for dx, dy in NEIGHBOUR_OFFSETS:
        other, other_known = padded[:, :, reach + dy : reach + dy + height, reach + dx : reach + dx + width]
        gap = (other - disparity - dx * slope_x - dy * slope_y) / (TOLERANCE + 0.03 * abs(dx + dy))
        together.append(1 / (1 + gap.square()))
        known.append(other_known * truth.known)
    return torch.stack(together, -1), torch.stack(known, -1)


def _truths(steps: Sequence[Step], batch: Batch) -> list[Truth]:
    truths = {grid: Truth.of(batch, grid) for grid in {step.level.grid for step in steps}}
    return [truths[step.level.grid] for step in steps]


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target.float(), reduction="none")


def _mean(values: Tensor, weights: Tensor, count: Tensor | None = None) -> Tensor:
    return (values * weights).sum() / (weights if count is None else count).sum().clamp(min=1)


def _totals(**parts: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name: torch.stack(list(values)).sum() for name, values in parts.items()}

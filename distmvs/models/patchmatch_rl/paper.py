"""The `paper` preset: the published layers and candidates."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from distmvs.kernels.patch_correlation import GROUPS, INSIDE
from distmvs.models.layers.conv_gru import ConvGRU
from distmvs.models.layers.pyramid import Encoder, FeaturePyramid
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Features
from distmvs.models.patchmatch_rl.matching import tap_offsets
from distmvs.models.patchmatch_rl.planes import TOLERANCE, Grid
from distmvs.models.patchmatch_rl.search import Level, Policy, Proposal, Schedule, State

ENCODER = (((7, 8, 2), (3, 8)), ((5, 16), (3, 16), (3, 16)), ((5, 32), (3, 32)), ((5, 64), (3, 64)))
CROSS = [(dx * reach, dy * reach) for reach in (1, 3, 5) for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1))]
ADJACENT = ((-1, 0), (0, -1), (0, 1), (1, 0))  # in the order that the authors' weights expect
FREQUENCIES, HIDDEN, CELLS = 5, 8, 3


class PaperPolicy(Policy):
    spacing, memory_size, banded = 3, CELLS * HIDDEN, False

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(ENCODER)
        widths = self.encoder.widths[1:]
        self.pyramid = FeaturePyramid(widths, widths)
        self.projections = nn.ModuleList(nn.Conv1d(width, width, 1) for width in widths)
        self.view_scorer = nn.Sequential(
            *(nn.Conv2d(GROUPS + 4 * 2 * FREQUENCIES, HIDDEN, 5, padding=2), nn.BatchNorm2d(HIDDEN), nn.ReLU()),
            *(nn.Conv2d(HIDDEN, HIDDEN, 3, padding=1), nn.BatchNorm2d(HIDDEN), nn.ReLU()),
            nn.Conv2d(HIDDEN, 1, 1),
        )
        self.cells = nn.ModuleList(ConvGRU(HIDDEN, HIDDEN, 1 if index else 3) for index in range(CELLS))
        self.head = nn.Conv2d(HIDDEN, 1, 1)

    def inference(self, sources: int) -> Schedule:
        return Schedule(iterations=(8, 2, 2), views=3)

    def features(self, images: Tensor) -> Features:
        return self.pyramid(self.encoder(images)[1:])

    def strides(self, rig: Rig) -> list[int]:
        return [2, 4, 8]

    def guide(self, reference: Features, index: int) -> tuple[Tensor, Any]:
        channels, height, width = reference[index].shape[1:]
        padded = F.pad(reference[index], [self.spacing] * 4)
        projected = self.projections[index](padded.flatten(2)).view(padded.shape).float()
        taps = [
            projected[:, :, self.spacing + dy :, self.spacing + dx :][:, :, :height, :width]
            for dx, dy in tap_offsets(self.spacing)
        ]
        logits = torch.stack([(tap * taps[len(taps) // 2]).sum(1) for tap in taps], -1)
        return (logits / math.sqrt(channels)).softmax(-1), None

    def propose(
        self, level: Level, state: State, rows: slice, generator: torch.Generator | None, seed: int
    ) -> Proposal:
        grid, planes = level.grid, state.planes
        borrowed = [grid.neighbours(planes, dx, dy)[1] for dx, dy in CROSS]
        usable = [_usable(grid, plane, planes) for plane in (*borrowed, *_jittered(grid, planes, generator))]
        candidates = [planes, *usable]
        return Proposal(torch.stack(candidates, 3), _smoothness(grid, candidates, planes), state.memory)

    def visibility(self, matches: Tensor, priors: Tensor, proposal: Proposal) -> Tensor:
        def inputs(view: int) -> Tensor:
            angles = [priors[..., view, :] * 0.1**k for k in range(FREQUENCIES)]
            encoded = [wave(angle) for angle in angles for wave in (torch.sin, torch.cos)]
            return torch.cat([matches[..., view, :GROUPS], *encoded], -1).permute(0, 3, 1, 2)

        views = range(matches.shape[3])
        if self.training:  # batch norm has to see the sources together
            logits = self.view_scorer(torch.cat([inputs(view) for view in views])).chunk(len(views))
        else:
            logits = [self.view_scorer(inputs(view)) for view in views]
        return torch.cat(logits, 1).permute(0, 2, 3, 1)

    def score(self, matches: Tensor, weights: Tensor, proposal: Proposal) -> tuple[Tensor, Tensor]:
        """A candidate at a time, since the norms span one candidate's whole map."""
        memory = proposal.context.permute(0, 3, 1, 2).chunk(CELLS, 1)
        scores, traces = [], []
        for match, cues in zip(matches.unbind(3), proposal.cues.unbind(3), strict=True):
            layers = [torch.cat([match[..., :GROUPS], cues], -1).permute(0, 3, 1, 2)]
            for cell, hidden in zip(self.cells, memory, strict=True):
                layers.append(cell(layers[-1], hidden))
            scores.append(self.head(layers[-1])[:, 0].float())
            traces.append(torch.cat(layers[1:], 1).permute(0, 2, 3, 1))
        return torch.stack(scores, 3), torch.stack(traces, 3)

    def remember(self, level: Level, state: State, planes: Tensor, trace: Tensor, match: Tensor) -> State:
        """The paper has no confidence. Here it is the weight of the chosen views whose images hold the point."""
        return State(planes, trace, match[..., INSIDE].detach().logit(1e-4), state.evidence, state.age + 1)


def _jittered(grid: Grid, planes: Tensor, generator: torch.Generator | None) -> list[Tensor]:
    count = min(max(int(math.log10(grid.limits[0].max()) + 3), 3), 6)
    noise = torch.rand(count, *planes.shape[:3], 4, generator=generator).to(planes.device) * 2 - 1
    disparity, normal = planes[..., 0], grid.normal(planes)
    jittered = []
    for k, draw in enumerate(noise):
        stretch = 1 + 2.0**-k * TOLERANCE / disparity * draw[..., 0]  # of the depth
        jittered.append(
            grid.planes_of(disparity / stretch.clamp(min=1e-3), grid.facing(normal + 2.0**-k * draw[..., 1:]))
        )
    return jittered


def _usable(grid: Grid, candidate: Tensor, current: Tensor) -> Tensor:
    """Within the range, and with the current normal where its own faces away or grazes the ray."""
    normal = grid.normal(candidate)
    faces = (normal * F.normalize(grid.rays, dim=-1)).sum(-1, keepdim=True) < -0.01
    return grid.planes_of(candidate[..., 0].clamp(*grid.limits), torch.where(faces, normal, grid.normal(current)))


def _smoothness(grid: Grid, candidates: list[Tensor], current: Tensor) -> Tensor:
    """[B, H, W, N, 4]: each candidate's and each adjacent pixel's distance from the other's plane, as a likeness."""
    own = torch.cat([grid.rays * grid.depth(current)[..., None], grid.normal(current)], -1)
    adjacent = [grid.neighbours(own[..., part : part + 3], dx, dy)[0] for part in (0, 3) for dx, dy in ADJACENT]
    points, normals = torch.stack(adjacent, 3).chunk(2, 3)
    likeness = []
    for candidate in candidates:
        depth = grid.depth(candidate)[..., None]
        apart = points - (grid.rays * depth)[..., None, :]
        distance = (apart * grid.normal(candidate)[..., None, :]).sum(-1).abs() + (apart * normals).sum(-1).abs()
        likeness.append((-distance * candidate[..., :1] / (TOLERANCE * depth)).exp())
    return torch.stack(likeness, 3)

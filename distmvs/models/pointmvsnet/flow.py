"""PointFlow: judges trial points along each ray, and moves its point to where it expects the surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from distmvs.geometry import Window
from distmvs.kernels.device import Device
from distmvs.models.layers.hypotheses import Ladder, channel_mean, shifted, unevenness
from distmvs.models.layers.rig import pixel_centres
from distmvs.models.pointmvsnet.architecture import Architecture
from distmvs.models.pointmvsnet.graph import EdgeConv, Graph
from distmvs.models.pointmvsnet.matching import Mismatch

REACH = 2  # trial points on each side of the current one
FIRST_GAIN = 8.0  # cost per unit of mismatch
_XYZ_COPIES = 8
_EVEN_SIDE = 7  # of the square that a point is compared with
_STEP_LENGTH = 1.25  # in pixels, where points are not metric: nearer than a diagonal neighbour, not than one beside


@dataclass(frozen=True, eq=False)
class Field:
    """All that one iteration reads, at the size of its map."""

    maps: Sequence[Tensor]  # [B, C, H, W] of the reference, then of each source
    warps: Tensor  # [B, S, 3, 4]
    rays: Tensor  # [B, 3, H, W]
    ladder: Ladder
    step: float  # between trials, on the ladder
    frame: tuple[Tensor, Tensor]  # the mean [B, 3] and spread [B] that normalise metric points
    dilation: int = 1


class PointFlow(nn.Module):
    def __init__(self, architecture: Architecture, fetched_width: int) -> None:
        super().__init__()
        a = self.architecture = architecture
        self.mismatch = Mismatch(fetched_width, a.groups)
        inputs = self.mismatch.width + (3 * _XYZ_COPIES if a.metric_points else 2)
        self.edges = nn.ModuleList()
        total = 0
        for layer, width in enumerate(a.edge_widths):
            edge = EdgeConv(inputs, width, centre=layer > 0, batch_norm=a.batch_norm)
            self.edges.append(edge)
            inputs, total = edge.outputs, total + edge.outputs
        self.mlp = nn.Sequential(*(_dense(i, o, a.batch_norm) for i, o in pairwise((total, *a.mlp))))
        self.cost = nn.Linear(a.mlp[-1], 1, bias=False)
        if a.quick_start:
            self.gain = nn.Parameter(torch.full((), 0.5))
            nn.init.zeros_(self.cost.weight)

    def halo(self, dilation: int) -> int:
        """How many pixels away a point can still affect another."""
        return len(self.edges) * self.architecture.radius * dilation + max(_EVEN_SIDE // 2, self.mismatch.halo)

    def forward(self, index: Tensor, field: Field, window: Window, device: Device | None = None) -> Tensor:
        """The trials' logits [B, T, h, w] for a window of the current map [B, H, W]."""
        a = self.architecture
        index = index[:, *window.slices]
        trials = trial_points(index, field.step)
        fetched = self.fetch(trials, field, window, device)
        positions, geometry = (
            self._metric(trials, field, window) if a.metric_points else self._local(trials / field.step)
        )
        graph = Graph.of(positions, a.neighbours, a.radius, field.dilation, device)
        layers = [torch.cat([fetched, geometry], -1).flatten(0, 3)]
        for edge in self.edges:
            layers.append(edge(layers[-1], graph))
        cost = self.cost(self.mlp(torch.cat(layers[1:], 1))).view_as(trials).float()
        return -(cost + FIRST_GAIN * self.gain * channel_mean(fetched.movedim(-1, 1))) if a.quick_start else -cost

    def fetch(self, trials: Tensor, field: Field, window: Window, device: Device | None = None) -> Tensor:
        """The views' mismatch at each trial point, [B, T, h, w, C]. Sampling positions carry no gradient."""
        maps = [field.maps[0][:, :, *window.slices], *field.maps[1:]]
        warps, inverse_depth = shifted(field.warps, (-window.x, -window.y)), field.ladder.inverse_depth(trials.detach())
        return self.mismatch(maps, warps, inverse_depth, device).permute(0, 2, 3, 4, 1)

    @staticmethod
    def _metric(trials: Tensor, field: Field, window: Window) -> tuple[Tensor, Tensor]:
        """Positions [B, T, h, w, 3], and the same as features."""
        rays = field.rays[:, :, *window.slices].permute(0, 2, 3, 1)[:, None]
        points = rays / field.ladder.inverse_depth(trials).clamp(min=1e-6)[..., None]
        mean, spread = field.frame
        positions = (points - mean.view(-1, 1, 1, 1, 3)) / spread.view(-1, 1, 1, 1, 1)
        return positions, positions.tile(_XYZ_COPIES)

    @staticmethod
    def _local(steps: Tensor) -> tuple[Tensor, Tensor]:
        """Positions, and as features how far each trial lies from its own point and from those around it."""
        x, y = pixel_centres(steps.shape[2], steps.shape[3], steps.device)[:, None, None].expand(2, *steps.shape)
        own = steps[:, REACH, None]
        bump = unevenness(own[:, 0], _EVEN_SIDE)[:, None]
        offsets = torch.stack([steps - own, steps - own + bump.clamp(-REACH, REACH)], -1) / REACH
        z = (
            steps * (64 * _STEP_LENGTH)
        ).round() / 64  # so that rounding noise does not decide between equal neighbours
        return torch.stack([x, y, z], -1), offsets


def _dense(inputs: int, outputs: int, batch_norm: bool) -> nn.Sequential:
    norm = nn.BatchNorm1d(outputs) if batch_norm else nn.Identity()
    return nn.Sequential(nn.Linear(inputs, outputs, bias=not batch_norm), norm, nn.ReLU(inplace=True))


def trial_points(index: Tensor, step: float) -> Tensor:
    """[B, H, W] to [B, T, H, W]."""
    return index[:, None] + step * torch.arange(-REACH, REACH + 1, device=index.device)[:, None, None]


def expectation(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Of [B, D, H, W]: the expected position along D, and the probability of the two hypotheses beside it."""
    probability, count = logits.softmax(1), logits.shape[1]
    position = (probability * torch.arange(count, device=logits.device)[:, None, None]).sum(1, keepdim=True)
    below = position.detach().long().clamp(0, count - 2)
    return position[:, 0], probability.gather(1, torch.cat([below, below + 1], 1)).sum(1)

"""What the shipped preset knows about a depth hypothesis from the sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from distmvs.kernels.device import Device
from distmvs.models.layers.cost_volume import correlation
from distmvs.models.layers.hypotheses import Ladder
from distmvs.models.layers.warping import inside, project

STATISTICS = 4


@dataclass(frozen=True, eq=False)
class Matcher:
    """The unit features of all views at one size. Depths are indices on the ladder."""

    reference: Tensor  # [B, C, H, W]
    sources: Sequence[Tensor]
    warps: Tensor  # [B, S, 3, 4]
    ladder: Ladder
    device: Device | None

    def statistics(self, index: Tensor) -> Tensor:
        """[B, D, STATISTICS, H, W] of the cosines with those sources that a hypothesis [B, D, H, W] lands in.

        They are the mean, the best, the mean square of the positive ones, and a measure of their number.
        """
        inverse_depth = self.ladder.inverse_depth(index.detach())
        cosines = [
            correlation(self.reference, source, self.warps[:, s], inverse_depth, 1, self.device)[:, 0]
            for s, source in enumerate(self.sources)
        ]
        total, best = cosines[0], cosines[0].relu()
        count, squares = total.detach().sign().abs_(), best * best  # outside a source, the cosine is exactly 0
        for cosine in cosines[1:]:
            positive = cosine.relu()
            total, best = total + cosine, torch.maximum(best, positive)
            count, squares = count + cosine.detach().sign().abs_(), torch.addcmul(squares, positive, positive)
        share = 1 / count.clamp(min=1)
        return torch.stack([total * share, best, squares * share, count / (count + 1)], 2)

    @torch.no_grad()
    def rivalry(self, index: Tensor, score: Tensor) -> Tensor:
        """Signs of occlusion, [B, 2, H, W] in [0, 1], in the source where each is weakest.

        Pixels that land on one source pixel are rivals: by how much does the best outscore this one, and how far
        is the nearest in front of it?
        """
        inverse_depth, own = self.ladder.inverse_depth(index[:, None]), torch.stack([score, -index], 1).flatten(2)
        gaps = torch.full_like(own, torch.inf)
        for s, source in enumerate(self.sources):
            height, width = source.shape[-2:]
            pixels = project(self.warps[:, s], inverse_depth).flatten(1, 3)
            x, y = pixels.long().unbind(-1)
            seen = inside(source, pixels)[:, None]
            cell = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1))[:, None].expand_as(own)
            best = own.new_full((len(own), 2, height * width), -torch.inf)
            best.scatter_reduce_(2, cell, torch.where(seen, own, -torch.inf), "amax")
            gaps = torch.minimum(gaps, torch.where(seen, best.gather(2, cell) - own, torch.inf))
        return (gaps * gaps.new_tensor([[3.0], [0.7]])).tanh().unflatten(2, index.shape[1:])

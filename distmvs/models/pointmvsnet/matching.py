"""How much the views disagree about a point."""

from collections.abc import Sequence

from torch import Tensor, nn

from distmvs.kernels.device import Device
from distmvs.models.layers.cost_volume import variance
from distmvs.models.layers.view_weights import PeakWeights, weighted_correlation


class Mismatch(nn.Module):
    """Each channel's variance over all views or, with `groups`, minus the correlation with the sources that match."""

    def __init__(self, channels: int, groups: int | None) -> None:
        super().__init__()
        self.groups, self.width = groups, groups or channels
        self.halo = PeakWeights.HALO if groups else 0
        if groups:
            self.weigh = PeakWeights()

    def forward(self, maps: Sequence[Tensor], warps: Tensor, inverse_depth: Tensor, device: Device | None) -> Tensor:
        """[B, width, D, H, W]. `maps` are the reference's and then the sources'."""
        if self.groups:
            return weighted_correlation(maps, warps, inverse_depth, self.groups, self.weigh, device)[0].neg_()
        return variance(maps[0], maps[1:], warps, inverse_depth, device)

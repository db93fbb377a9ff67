"""The paper's variational refinement: descent on 1 - ZNCC with each source, plus a bilateral smoothness term.

Depths are indices on the sweep's ladder, so one unit is about the same disparity in any scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from distmvs.kernels.device import Device
from distmvs.models.layers.cost_volume import correlation
from distmvs.models.layers.hypotheses import Ladder, enlarge
from distmvs.models.layers.pyramid import halved
from distmvs.models.layers.rig import Rig

WINDOW = 5
SMOOTHNESS = 1.0
REACH = 1.0  # planes that a pixel may move
_GREY_SIGMA = 0.1
_EDGE = 1.2  # planes between neighbours that lie on different surfaces
_NOISE = 1e-5  # variance of grey values in [0, 1] below which a window says little
_PROBE = 0.1  # planes, for the derivative of a warped source
_DAMPING = 2.0
_STEP_DECAY = 0.9


def refined(index: Tensor, photos: Sequence[Tensor], rig: Rig, ladder: Ladder, steps: int, device: Device) -> Tensor:
    """A map [1, h, w] refined at half the size of the uint8 photos, or at their size if it has that already."""
    stride = 1 if index.shape[-1] == rig.width else 2
    greys = [((photo[:, :1] + 1.0 + photo[:, 1:2] + photo[:, 2:]) / 766) for photo in photos]
    reference, *sources = greys if stride == 1 else map(halved, greys)
    start = enlarge(index, (rig.height // stride, rig.width // stride), edge=0.5)
    return Energy(reference, sources, rig.warps(stride), ladder, device).minimise(start, steps)


@dataclass(frozen=True, eq=False)
class Energy:
    reference: Tensor  # [1, 1, H, W] grey in (0, 1]
    sources: Sequence[Tensor]
    warps: Tensor  # [1, S, 3, 4]
    ladder: Ladder
    device: Device

    def value(self, index: Tensor) -> Tensor:
        """The mean over the pixels of an index map [1, H, W]."""
        data = sum((1 - self._match(s, index)[0]).mean() for s in range(len(self.sources)))
        rough = sum((w * index.diff(dim=axis).square()).mean() for axis, w in self._links(index).items())
        return torch.as_tensor(data + SMOOTHNESS * rough)

    def minimise(self, start: Tensor, steps: int) -> Tensor:
        """Gradient steps, each scaled by the pixel's own curvature. A source counts as far as it matches already."""
        index, links = start, self._links(start)
        for step in range(steps):
            descent, curvature = torch.zeros_like(index), torch.full_like(index, _DAMPING)
            for s in range(len(self.sources)):
                zncc, slope, bend = self._match(s, index)
                weight = zncc.relu_().square_()
                descent.addcmul_(weight, slope)
                curvature.addcmul_(weight, bend)
            for axis, weight in links.items():
                pull, count = 2 * SMOOTHNESS * weight * index.diff(dim=axis), index.shape[axis] - 1
                for first, sign in ((0, 1), (1, -1)):
                    descent.narrow(axis, first, count).add_(pull, alpha=sign)
                    curvature.narrow(axis, first, count).add_(weight, alpha=2 * SMOOTHNESS)
            index = (index + _STEP_DECAY**step * descent / curvature).clamp(start - REACH, start + REACH)
        return index

    def _links(self, index: Tensor) -> dict[int, Tensor]:
        """By axis, the bilateral weights between adjacent pixels."""
        return {
            axis: (-(self.reference[0].diff(dim=axis) / _GREY_SIGMA).square() / 2).clamp(min=-20).exp()
            * (index.diff(dim=axis).abs() < _EDGE)
            for axis in (1, 2)
        }

    def _match(self, s: int, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """ZNCC, its derivative as a whole window moves in depth, and the Gauss-Newton curvature of 1 - ZNCC."""
        probes = self.ladder.inverse_depth(torch.stack([index - _PROBE / 2, index + _PROBE / 2], 1))
        ones = torch.ones_like(self.reference)  # correlating with 1 is warping
        before, after = correlation(ones, self.sources[s], self.warps[:, s], probes, 1, self.device)[0, 0]
        a, b, g = self.reference[0, 0] - 0.5, (before + after) / 2 - 0.5, (after - before) / _PROBE
        ma, mb, mg, aa, bb, gg, ab, ag, bg = _window_means([a, b, g, a * a, b * b, g * g, a * b, a * g, b * g])
        aa, bb = (aa - ma * ma).relu_().add_(_NOISE), (bb - mb * mb).relu_().add_(_NOISE)
        ab, ag, bg, gg = ab - ma * mb, ag - ma * mg, bg - mb * mg, gg - mg * mg
        scale = (aa * bb).rsqrt_() * (before > 0)
        return (ab * scale)[None], ((ag - ab * bg / bb) * scale)[None], ((gg - bg * bg / bb).relu_() / bb)[None]


def _window_means(maps: list[Tensor]) -> tuple[Tensor, ...]:
    x = F.pad(torch.stack(maps), (WINDOW // 2,) * 4, mode="replicate")
    for axis in (1, 2):
        size = x.shape[axis] - WINDOW + 1
        total = x.narrow(axis, 0, size) + x.narrow(axis, 1, size)
        for offset in range(2, WINDOW):
            total += x.narrow(axis, offset, size)
        x = total
    return x.div_(WINDOW**2).unbind()

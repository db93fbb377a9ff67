"""Candidates fitted to a pixel's neighbours, which carry a surface's slope across blank and hidden areas."""

import torch
from torch import Tensor, nn

from distmvs.kernels.plane_proposals import DIRECTIONS, FITS, NEIGHBOURS, RINGS
from distmvs.models.layers.precision import full_precision
from distmvs.models.patchmatch_rl.compact_features import NEIGHBOUR_OFFSETS


class PlaneFit(nn.Module):
    """Least squares with learned weights. The first fit starts out near and strict, the second far and lax."""

    moments: Tensor
    ring_members: Tensor

    def __init__(self, context: int) -> None:
        super().__init__()
        self.per_pixel = nn.Linear(context, FITS * (RINGS + 2))  # the log weights of rings, own depth and own slope
        with torch.no_grad():
            self.per_pixel.weight.mul_(0.1)
            self.per_pixel.bias.copy_(torch.tensor([0, 0, -1, -3, -1, 0, -2, -1, 0, 0, -4, -1]))
        # The logarithms of the powers of affinity, trust and agreement, and of agreement's sharpness at each ring.
        self.powers = nn.Parameter(torch.tensor([[0.0, 0, 0.7], [0.5, 0.7, -0.5]]))
        self.sharpness = nn.Parameter(torch.tensor([[1.0, 0.5, 0, -1], [0, 0, -0.5, -1]]))
        x, y = torch.tensor(NEIGHBOUR_OFFSETS, dtype=torch.float32).T
        self.register_buffer("moments", torch.stack([torch.ones_like(x), x, y, x * x, y * y]), persistent=False)
        self.register_buffer("ring_members", torch.eye(RINGS).repeat_interleave(DIRECTIONS, 1), persistent=False)

    @full_precision
    def forward(self, context: Tensor, there: Tensor, here: Tensor, affinity: Tensor, trust: Tensor) -> Tensor:
        """From the survey of neighbours, each [..., J], to the fits' changes to the plane, [..., FITS, 3]."""
        shape = there.shape[:-1]
        there, here, affinity, trust = (part.reshape(-1, NEIGHBOURS) for part in (there, here, affinity, trust))
        per_pixel = self.per_pixel(context.flatten(0, -2).float()).clamp(-12, 8)
        square_gap = there.square() + 0.25 * here.square()
        log_affinity, log_trust = (affinity + 1e-6).log(), (trust + 1e-12).log()
        changes = []
        for fit, own in enumerate(per_pixel.chunk(FITS, 1)):
            powers, sharpness = self.powers[fit].exp(), self.sharpness[fit].exp() @ self.ring_members
            exponent = torch.addcmul(own[:, :RINGS] @ self.ring_members, log_affinity, powers[0])
            exponent = torch.addcmul(exponent, log_trust, powers[1])
            exponent = torch.addcmul(exponent, (square_gap * sharpness + 1).log(), -powers[2])
            weights = exponent.clamp(min=-30).exp()
            changes += self._solve(weights, there, *own[:, RINGS:].T.contiguous().exp())
        return torch.stack(changes, -1).view(*shape, FITS, 3)

    def _solve(self, weights: Tensor, gaps: Tensor, depth_prior: Tensor, slope_prior: Tensor) -> list[Tensor]:
        """Neighbours lie on the axes, so the two slopes are coupled only through the disparity."""
        total, x, y, xx, yy = self.moments @ weights.T
        gap, gap_x, gap_y = self.moments[:3] @ (weights * gaps).T
        # A share of the diagonal keeps the system well conditioned when a single neighbour has all the weight.
        xx, yy = 1.001 * xx + slope_prior, 1.001 * yy + slope_prior
        lean_x, lean_y = x / xx, y / yy
        step = (gap - lean_x * gap_x - lean_y * gap_y) / (1.001 * total + depth_prior - lean_x * x - lean_y * y)
        return [step, gap_x / xx - lean_x * step, gap_y / yy - lean_y * step]

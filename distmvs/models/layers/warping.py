"""Differentiable warping of a source onto the reference."""

import torch
from torch import Tensor
from torch.nn import functional as F

from distmvs.models.layers.rig import pixel_centres

OUTSIDE = -1e4  # the position given to points behind the source


def project(warp: Tensor, inverse_depth: Tensor) -> Tensor:
    """Where each pixel's hypotheses [B, D, H, W] land in a source, under its warp [B, 3, 4]: [B, D, H, W, 2]."""
    x, y = pixel_centres(inverse_depth.shape[-2], inverse_depth.shape[-1], warp.device)
    m = warp[..., None, None, None]
    u, v, z = (torch.addcmul(m[:, i, 0] * x + m[:, i, 1] * y + m[:, i, 2], m[:, i, 3], inverse_depth) for i in range(3))
    ahead = z > 1e-6
    scale = 1 / z.clamp(min=1e-6)
    return torch.stack([torch.where(ahead, u * scale, OUTSIDE), torch.where(ahead, v * scale, OUTSIDE)], -1)


def sample(source: Tensor, pixels: Tensor) -> Tensor:
    """Bilinear values of [B, C, Hs, Ws] at pixels [B, ..., W, 2], zero outside: [B, C, ..., W] in float32."""
    grid = pixels * pixels.new_tensor([2 / source.shape[-1], 2 / source.shape[-2]]) - 1
    values = F.grid_sample(source.float(), grid.flatten(1, -3), align_corners=False)
    return values.unflatten(2, pixels.shape[1:-2])


def inside(source: Tensor, pixels: Tensor) -> Tensor:
    """Whether pixels [..., 2] lie in the map [..., Hs, Ws]."""
    x, y = pixels.unbind(-1)
    return (x >= 0) & (x <= source.shape[-1]) & (y >= 0) & (y <= source.shape[-2])

"""Normals and smaller copies of a depth map."""

import torch
from torch import Tensor


def normals_from_depth(depth: Tensor, rays: Tensor, reach: int = 2) -> Tensor:
    """Depth [B, H, W] and its rays [B, 3, H, W] to unit normals [B, 3, H, W] that face the camera.

    Inverse depth is linear on a plane. Its slope is taken over `reach` pixels, on the gentler side at an edge.
    """
    inverse = torch.where(depth > 0, 1 / depth, 1e-9)
    slope_x = _slope(inverse, reach) / (rays[:, 0, :1, 1:2] - rays[:, 0, :1, :1])
    slope_y = _slope(inverse.mT, reach).mT / (rays[:, 1, 1:2, :1] - rays[:, 1, :1, :1])
    plane = torch.stack([slope_x, slope_y, inverse - slope_x * rays[:, 0] - slope_y * rays[:, 1]], 1)
    return -plane / plane.square().sum(1, keepdim=True).sqrt().clamp(min=1e-18)


def _slope(values: Tensor, reach: int) -> Tensor:
    """Per pixel along the last axis."""
    reach = min(reach, values.shape[-1] // 2)
    steps = (values[..., reach:] - values[..., :-reach]) / reach
    before = torch.cat([steps[..., :reach], steps], -1)
    after = torch.cat([steps, steps[..., -reach:]], -1)
    at_edge = (before - after).abs() > 0.005 * values
    return torch.where(at_edge, torch.where(before.abs() < after.abs(), before, after), (before + after) / 2)


def subsample(truth: Tensor, stride: int) -> Tensor:
    """True depth [B, H, W] at the pixel centres of a map `stride` times smaller. It never blends across an edge."""
    if stride == 1:
        return truth
    middle = (stride - 1) // 2
    corners = torch.stack(
        [truth[:, y::stride, x::stride] for y in (middle, stride // 2) for x in (middle, stride // 2)]
    )
    smooth = corners.amax(0) < 1.02 * corners.amin(0)
    return torch.where(smooth, corners.mean(0), corners[-1])

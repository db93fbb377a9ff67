"""A weighted plane fit about every pixel, over a neighbourhood of any size and shape."""

from typing import Any

import torch
from torch import Tensor

from distmvs.models.layers.rig import pixel_centres

_RIDGE = 0.2  # pixels squared; levels a plane whose support is a point or a line


def fit_planes(values: Tensor, weights: Tensor, gates: Tensor, rounds: int) -> Tensor:
    """Each pixel's value on its fitted plane, from values and positive weights [B, H, W].

    Gates [B, 2, H, W] in [0, 1] join a pixel to the one on its left and the one above. Weight spreads along rows,
    then columns, `rounds` times, and shrinks by each gate that it passes. The cost does not depend on how far.
    """
    # Moments about one origin lose too many digits in float32.
    x, y = pixel_centres(values.shape[1], values.shape[2], values.device).double()
    v, w = values.double(), weights.double()
    wx, wy = w * x, w * y
    moments = torch.stack([torch.ones_like(w), w, wx, wy, wx * x, wx * y, wy * y, w * v, wx * v, wy * v], 2)
    moments = moments.transpose(0, 1)  # [H, B, 10, W]
    across, down = gates[:, :1].double().permute(3, 0, 1, 2), gates[:, 1:].double().permute(2, 0, 1, 3)
    for line_gates in (across.contiguous(), down.contiguous()) * rounds:
        moments = _Spread.apply(moments.transpose(0, 3).contiguous(), line_gates)
        moments = moments / moments[:, :, :1]
    mx, my, xx, xy, yy, mv, xv, yv = (moments[:, :, 2:] / moments[:, :, 1:2]).transpose(0, 1).unbind(2)
    xx, xy, yy = xx - mx * mx + _RIDGE, xy - mx * my, yy - my * my + _RIDGE
    xv, yv = xv - mx * mv, yv - my * mv
    rise = (yy * xv - xy * yv) * (x - mx) + (xx * yv - xy * xv) * (y - my)
    return (mv + rise / (xx * yy - xy * xy)).float()


def _scan(values: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """Along the first axis: each value plus all before it, and plus all after it, through the gates between."""
    forward, backward = (values.clone(memory_format=torch.contiguous_format) for _ in range(2))
    ahead, behind, gate = forward.unbind(), backward.unbind(), gates.unbind()
    for i in range(1, len(gate)):
        ahead[i].addcmul_(ahead[i - 1], gate[i])
        behind[-i - 1].addcmul_(behind[-i], gate[-i])
    return forward, backward


class _Spread(torch.autograd.Function):
    """Both scans summed. The operator is symmetric, so it is its own adjoint."""

    @staticmethod
    def forward(context: Any, values: Tensor, gates: Tensor) -> Tensor:
        forward, backward = _scan(values, gates)
        context.save_for_backward(forward, backward, gates)
        return (forward + backward).sub_(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        forward, backward, gates = context.saved_tensors
        ahead, behind = _scan(gradient, gates)
        by_gate = torch.zeros_like(gates)
        by_gate[1:] = (forward[:-1] * behind[1:]).addcmul_(ahead[:-1], backward[1:]).sum(2, keepdim=True)
        return ahead.add_(behind).sub_(gradient), by_gate

"""The graph of nearest neighbours among trial points, and EdgeConv on it."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from distmvs.kernels import point_graph as kernels
from distmvs.kernels.device import CpuDevice, Device

_cpu = cache(CpuDevice)


class Graph(NamedTuple):
    neighbours: Tensor  # [N, K] int32, where N counts the points of a [B, T, H, W] grid
    width: int  # W
    device: Device | None  # pools with the fused kernel; None for plain torch

    @classmethod
    def of(cls, positions: Tensor, count: int, radius: int, dilation: int, device: Device | None = None) -> Graph:
        """From positions [B, T, H, W, 3]. Without a device, as in training, the search runs on the CPU."""
        searcher = device or _cpu(torch.get_num_threads())
        points = positions.detach().to(searcher.name).contiguous()
        width = points.shape[3]
        neighbours = points.new_empty((points.numel() // 3, count), dtype=torch.int32)
        arguments = searcher.share(points), dilation, searcher.share(neighbours)
        searcher.launch(kernels.neighbours_kernel(radius), (len(neighbours) // width, width), *arguments)
        return cls(neighbours.to(positions.device), width, searcher if device or positions.is_cpu else None)

    def pool(self, own: Tensor, theirs: Tensor) -> Tensor:
        """The mean over each point's neighbours of ReLU(theirs − own). All are [N, C]."""
        if self.device is None:
            return (theirs[self.neighbours] - own[:, None]).relu().mean(1)
        return _Pooling.apply(self, own.float().contiguous(), theirs.float().contiguous())


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graph: Any, own: Tensor, theirs: Tensor) -> Tensor:
        context.graph = graph
        context.save_for_backward(own, theirs)
        out, share = torch.empty_like(own), graph.device.share
        arguments = share(own), share(theirs), share(graph.neighbours), graph.width, share(out)
        graph.device.launch(kernels.pooling_kernel(own.shape[1]), (len(own) // graph.width, graph.width), *arguments)
        return out

    @staticmethod
    def backward(context: Any, out: Tensor) -> Any:
        device, inputs = context.graph.device, context.saved_tensors
        gradients = tuple(map(torch.zeros_like, inputs))
        arguments = (
            *map(device.share, (*inputs, context.graph.neighbours, out.contiguous())),
            tuple(map(device.share, gradients)),
        )
        device.launch(kernels.pooling_backward_kernel(out.shape[1]), (1, 1), *arguments)
        return None, *gradients


class EdgeConv(nn.Module):
    """The mean over neighbours j of ReLU(BN([a_i, b_j − a_i])), where a and b are projections of the features.

    Without `centre`, the term a_i is left out.
    """

    def __init__(self, inputs: int, width: int, centre: bool, batch_norm: bool) -> None:
        super().__init__()
        self.centre, self.width, self.outputs = centre, width, width * (1 + centre)
        self.own, self.theirs = (nn.Linear(inputs, width, bias=not batch_norm) for _ in range(2))
        self.norm = nn.BatchNorm1d(self.outputs) if batch_norm else None

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        """[N, inputs] to [N, outputs]."""
        centre = own = self.own(features)
        theirs, norm = self.theirs(features), self.norm
        if norm is not None and norm.training:  # its statistics need every edge
            edges = theirs[graph.neighbours] - own[:, None]
            edges = torch.cat([own[:, None].expand_as(edges), edges], 2) if self.centre else edges
            return norm(edges.flatten(0, 1)).relu().view_as(edges).mean(1)
        if norm is not None:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)  # type: ignore[operator, arg-type]
            shift = norm.bias - norm.running_mean * scale  # type: ignore[operator]
            centre = own * scale[: self.width] + shift[: self.width]
            own, theirs = own * scale[-self.width :], theirs * scale[-self.width :] + shift[-self.width :]
        pooled = graph.pool(own, theirs).to(centre.dtype)
        return torch.cat([centre.relu(), pooled], 1) if self.centre else pooled

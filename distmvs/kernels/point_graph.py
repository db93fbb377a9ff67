"""Nearest neighbours among points on a grid, and pooling over them.

Points are numbered in the order of a contiguous [B, T, H, W] grid. A graph is [points, K] int32.
"""

from functools import cache
from typing import Any

import numpy as np

from distmvs.kernels.device import Array
from distmvs.kernels.lanes import add, loader, multiply, store, subtract, where_positive
from distmvs.kernels.launch import Kernel
from distmvs.kernels.scalars import ONE, ZERO, f32, i32

_FAR = f32(1e30)


@cache
def neighbours_kernel(radius: int) -> Kernel:
    """On a (B * T * H, W) grid: each point's nearest among those within `radius` steps on each axis, nearest first.

    `positions` is [B, T, H, W, 3]. A step is `dilation` rows or columns. A point fills up its list with itself.
    """
    side = 2 * radius + 1
    slots = -(-(side**3) // 16) * 16
    steps = np.indices((side,) * 3, np.int32).reshape(3, -1) - np.int32(radius)

    def body(line: int, column: int, distances: Array, positions: Array, dilation: int, graph: Array) -> None:
        trials, height, width = positions.shape[1], positions.shape[2], positions.shape[3]
        b, trial, row = line // (trials * height), line // height % trials, line % height
        point = line * width + column
        x, y, z = load(positions, point)
        for slot in range(slots):
            distances[slot] = _FAR
        for slot in range(side**3):
            t, r, c = trial + steps[0, slot], row + steps[1, slot] * dilation, column + steps[2, slot] * dilation
            if (t >= 0) & (t < trials) & (r >= 0) & (r < height) & (c >= 0) & (c < width):
                u, v, w = load(positions, ((b * trials + t) * height + r) * width + c)
                distances[slot] = (u - x) * (u - x) + (v - y) * (v - y) + (w - z) * (w - z)
        for k in range(graph.shape[1]):
            graph[point, k] = point
        # Counting the nearer slots has no branches to mispredict, which makes it quicker than sorting.
        for slot in range(side**3):
            own, rank = distances[slot], ZERO
            for other in range(slots):
                nearer = (distances[other] < own) | ((distances[other] == own) & (i32(other) < i32(slot)))
                rank += ONE if nearer else ZERO
            if (rank < f32(graph.shape[1])) & (own < _FAR):
                offset = (steps[0, slot] * height + steps[1, slot] * dilation) * width + steps[2, slot] * dilation
                graph[point, i32(rank)] = point + offset

    load = loader(3)
    body.__name__ = f"neighbours_{radius}"
    return Kernel(body, slots)


@cache
def pooling_kernel(channels: int) -> Kernel:
    """On a (rows, W) grid of all points: the mean over a point's neighbours of ReLU(`theirs` − its `own`)."""
    load = loader(channels)

    def body(line: int, column: int, _: Array, own: Array, theirs: Array, graph: Array, width: int, out: Array) -> None:
        point = line * width + column
        centre = load(own, point)
        total = multiply(centre, ZERO)
        for k in range(graph.shape[1]):
            edge = subtract(load(theirs, graph[point, k]), centre)
            total = add(total, where_positive(edge, edge))  # type: ignore[call-arg]
        store(out, point, multiply(total, ONE / f32(graph.shape[1])))

    body.__name__ = f"pooling_{channels}"
    return Kernel(body, 0)


@cache
def pooling_backward_kernel(channels: int) -> Kernel:
    """Adds to `gradients`: those of `own` and `theirs`. It scatters, so its grid is (1, 1), which suits only a CPU."""
    load = loader(channels)

    def body(_: int, __: int, ___: Array, own: Array, theirs: Array, graph: Array, out: Array, gradients: Any) -> None:
        for point in range(graph.shape[0]):
            centre, slope = load(own, point), multiply(load(out, point), ONE / f32(graph.shape[1]))
            total = multiply(centre, ZERO)
            for k in range(graph.shape[1]):
                other = graph[point, k]
                share: Any = where_positive(slope, subtract(load(theirs, other), centre))  # type: ignore[call-arg]
                store(gradients[1], other, add(load(gradients[1], other), share))
                total = subtract(total, share)
            store(gradients[0], point, total)

    body.__name__ = f"pooling_backward_{channels}"
    return Kernel(body, 0)

"""Warping fused with the comparison of learned features.

Feature maps are contiguous float32, [B, H, W, C], and at least 2 x 2. Warps are [B, 3, 4]. Hypotheses are inverse
depths, [B, D, H, W] or [B, D, 1, 1]. Volumes are [B, D, H, W, ...]. Forward kernels run on a (B * H * D, W) grid.
Backward kernels scatter into the source's gradient, so they run on a (B, 1) grid, which suits only a CPU.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import float32, int32, uint32, uint64

from distmvs.kernels.device import Array
from distmvs.kernels.lanes import add, group_summer, loader, multiply, store, subtract
from distmvs.kernels.launch import Kernel, device_function

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)

Taps = tuple[int, int, float, float, float, float]  # the upper and lower left texels, then the four weights


@device_function
def _linear(position: float, size: int) -> tuple[int, float, float]:
    """The first of two adjacent indices within a map, and their weights. Outside the map, both weights are 0."""
    held = position if position > -ONE else -ONE
    held = held if held < float32(size) else float32(size)
    first = min(max(int32(held), 0), size - 2)
    offset = held - float32(first)
    near, far = ONE - abs(offset), ONE - abs(offset - ONE)
    return first, near if near > ZERO else ZERO, far if far > ZERO else ZERO


@device_function
def _taps(source: Array, warps: Array, hypotheses: Array, b: int, d: int, row: int, column: int) -> Taps:
    at_row, at_column = min(row, hypotheses.shape[2] - 1), min(column, hypotheses.shape[3] - 1)
    item = uint64(b)
    inverse = hypotheses[item, uint64(d), uint64(at_row), uint64(at_column)]
    x, y = float32(column) + HALF, float32(row) + HALF
    u = warps[item, 0, 0] * x + warps[item, 0, 1] * y + warps[item, 0, 2] + warps[item, 0, 3] * inverse
    v = warps[item, 1, 0] * x + warps[item, 1, 1] * y + warps[item, 1, 2] + warps[item, 1, 3] * inverse
    z = warps[item, 2, 0] * x + warps[item, 2, 1] * y + warps[item, 2, 2] + warps[item, 2, 3] * inverse
    scale = ONE / z
    height, width = source.shape[1], source.shape[2]
    first_x, left, right = _linear(u * scale - HALF if z > float32(1e-6) else -ONE, width)
    first_y, top, bottom = _linear(v * scale - HALF, height)
    upper = (b * height + first_y) * width + first_x
    return upper, upper + width, top * left, top * right, bottom * left, bottom * right


@device_function
def _locate(cell: int, height: int, count: int) -> tuple[int, int, int]:
    """A grid row's batch item, hypothesis and image row. An image row's hypotheses are adjacent, for the cache."""
    line = int32(uint32(cell) // uint32(count))
    b = int32(uint32(line) // uint32(height))
    return b, cell - line * count, line - b * height


@cache
def _bilinear(channels: int) -> tuple[Any, Any]:
    """Sampling, and its transpose."""
    load = loader(channels)

    @device_function
    def gather(source: Array, taps: Taps) -> Any:
        upper = add(multiply(load(source, taps[0]), taps[2]), multiply(load(source, taps[0] + 1), taps[3]))
        lower = add(multiply(load(source, taps[1]), taps[4]), multiply(load(source, taps[1] + 1), taps[5]))
        return add(upper, lower)

    @device_function
    def scatter(target: Array, taps: Taps, lanes: Any) -> None:
        store(target, taps[0], add(load(target, taps[0]), multiply(lanes, taps[2])))
        store(target, taps[0] + 1, add(load(target, taps[0] + 1), multiply(lanes, taps[3])))
        store(target, taps[1], add(load(target, taps[1]), multiply(lanes, taps[4])))
        store(target, taps[1] + 1, add(load(target, taps[1] + 1), multiply(lanes, taps[5])))

    return gather, scatter


def _named(body: Callable[..., None], name: str) -> Kernel:
    body.__name__ = name
    return Kernel(body, 0)


@cache
def correlation_kernel(channels: int, groups: int) -> Kernel:
    """Writes the mean product in each group of channels."""
    load, sums, gather = loader(channels), group_summer(groups), _bilinear(channels)[0]
    share = np.float32(groups / channels)

    def body(
        cell: int, column: int, _: Array, reference: Array, source: Array, warps: Array, hypotheses: Array, out: Array
    ) -> None:
        count, height, width = out.shape[1], out.shape[2], out.shape[3]
        b, d, row = _locate(cell, height, count)
        warped = gather(source, _taps(source, warps, hypotheses, b, d, row, column))
        products = multiply(warped, load(reference, (b * height + row) * width + column))
        store(out, ((b * count + d) * height + row) * width + column, multiply(sums(products), share))

    return _named(body, f"correlation_{channels}_{groups}")


@cache
def correlation_backward_kernel(channels: int, groups: int) -> Kernel:
    """From the volume's gradient, adds to `gradients`: the reference's and the source's."""
    load, load_groups, (gather, scatter) = loader(channels), loader(groups), _bilinear(channels)
    share = np.float32(groups / channels)

    def body(
        b: int, _: int, __: Array, maps: Any, warps: Array, hypotheses: Array, volume: Array, gradients: Any
    ) -> None:
        count, height, width = volume.shape[1], volume.shape[2], volume.shape[3]
        for row in range(height):
            for d in range(count):
                for column in range(width):
                    taps = _taps(maps[1], warps, hypotheses, b, d, row, column)
                    pixel = (b * height + row) * width + column
                    slope = multiply(load_groups(volume, ((b * count + d) * height + row) * width + column), share)
                    store(gradients[0], pixel, add(load(gradients[0], pixel), multiply(gather(maps[1], taps), slope)))
                    scatter(gradients[1], taps, multiply(load(maps[0], pixel), slope))

    return _named(body, f"correlation_backward_{channels}_{groups}")


@cache
def moments_kernel(channels: int) -> Kernel:
    """Adds the warped source's difference from the reference to `sums[0]`, and its square to `sums[1]`."""
    load, gather = loader(channels), _bilinear(channels)[0]

    def body(
        cell: int, column: int, _: Array, reference: Array, source: Array, warps: Array, hypotheses: Array, sums: Array
    ) -> None:
        batch, count, height, width = sums.shape[1], sums.shape[2], sums.shape[3], sums.shape[4]
        b, d, row = _locate(cell, height, count)
        warped = gather(source, _taps(source, warps, hypotheses, b, d, row, column))
        gap = subtract(warped, load(reference, (b * height + row) * width + column))
        first = ((b * count + d) * height + row) * width + column
        second = first + batch * count * height * width
        store(sums, first, add(load(sums, first), gap))
        store(sums, second, add(load(sums, second), multiply(gap, gap)))

    return _named(body, f"moments_{channels}")


@cache
def moments_backward_kernel(channels: int) -> Kernel:
    """From the gradient of `sums`, adds to `gradients`: the reference's and the source's."""
    load, (gather, scatter) = loader(channels), _bilinear(channels)

    def body(
        b: int, _: int, __: Array, maps: Any, warps: Array, hypotheses: Array, sums: Array, gradients: Any
    ) -> None:
        batch, count, height, width = sums.shape[1], sums.shape[2], sums.shape[3], sums.shape[4]
        for row in range(height):
            for d in range(count):
                for column in range(width):
                    taps = _taps(maps[1], warps, hypotheses, b, d, row, column)
                    pixel = (b * height + row) * width + column
                    gap = subtract(gather(maps[1], taps), load(maps[0], pixel))
                    first = ((b * count + d) * height + row) * width + column
                    second = first + batch * count * height * width
                    slope = add(load(sums, first), multiply(add(gap, gap), load(sums, second)))
                    store(gradients[0], pixel, subtract(load(gradients[0], pixel), slope))
                    scatter(gradients[1], taps, slope)

    return _named(body, f"moments_backward_{channels}")

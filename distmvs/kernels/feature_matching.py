"""Warping fused with the comparison of learned features.

Feature maps are contiguous float32, [B, H, W, C], and at least 2 x 2. Warps are [B, 3, 4]. Hypotheses are inverse
depths, [B, D, H, W] or [B, D, 1, 1]. Volumes are [B, D, H, W, ...]. Forward kernels run on `forward_grid`.
Backward kernels scatter into the source's gradient, so they run on a (B, 1) grid, which suits only a CPU.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from distmvs.kernels.device import Array
from distmvs.kernels.lanes import add, group_summer, loader, multiply, store, subtract
from distmvs.kernels.launch import Kernel, device_function
from distmvs.kernels.scalars import HALF, ONE, TWO, ZERO, f32, i32, least, most, u32

STRIP = 32  # pixels of a row that one cell of a grid takes
u64: Any = np.uint64

Taps = tuple[int, int, float, float, float, float]  # the upper and lower left texels, then the four weights


@device_function
def _linear(position: float, size: float) -> tuple[float, float, float]:
    """The first of two adjacent indices within a map, and their weights. Outside the map, both weights are 0."""
    held = least(most(position, -ONE), size)
    first = least(most(f32(i32(held)), ZERO), size - TWO)
    return first, most(ONE - abs(held - first), ZERO), most(ONE - abs(held - first - ONE), ZERO)


@device_function
def _prepare(
    scratch: Array, source: Array, warps: Array, hypotheses: Array, b: int, d: int, row: int, start: int
) -> None:
    """Project a strip of pixels. Apart from the sampling, this loop compiles to vector instructions."""
    line = hypotheses[b, d, min(row, hypotheses.shape[2] - 1)]
    for i in range(STRIP):
        scratch[i] = line[u64(min(start + i, len(line) - 1))]
    m, y = warps[b], f32(row) + HALF
    ux, u0, ui = m[0, 0], m[0, 1] * y + m[0, 2], m[0, 3]
    vx, v0, vi = m[1, 0], m[1, 1] * y + m[1, 2], m[1, 3]
    zx, z0, zi = m[2, 0], m[2, 1] * y + m[2, 2], m[2, 3]
    left_edge, height, width = f32(start) + HALF, f32(source.shape[1]), f32(source.shape[2])
    for i in range(STRIP):
        x, inverse = left_edge + f32(i32(i)), scratch[i]
        z = zx * x + z0 + zi * inverse
        scale = ONE / z
        u, v = (ux * x + u0 + ui * inverse) * scale - HALF, (vx * x + v0 + vi * inverse) * scale - HALF
        first_x, left, right = _linear(u if z > f32(1e-6) else -ONE, width)
        first_y, top, bottom = _linear(v, height)
        scratch[i], scratch[STRIP + i] = first_x, first_y
        scratch[2 * STRIP + i], scratch[3 * STRIP + i] = top * left, top * right
        scratch[4 * STRIP + i], scratch[5 * STRIP + i] = bottom * left, bottom * right


@device_function
def _taps(scratch: Array, source: Array, b: int, pixel: int) -> Taps:
    """Of one pixel of the prepared strip."""
    i, step, width = u64(pixel), u64(STRIP), source.shape[2]
    upper = (b * source.shape[1] + i32(scratch[step + i])) * width + i32(scratch[i])
    at = step + step + i
    return (
        upper,
        upper + width,
        scratch[at],
        scratch[at + step],
        scratch[at + step + step],
        scratch[at + step + step + step],
    )


@device_function
def _locate(line: int, cell: int, height: int, width: int) -> tuple[int, int, int, int]:
    """A grid cell's batch item, hypothesis, image row and first column."""
    strips = (width + STRIP - 1) // STRIP
    b, d = i32(u32(line) // u32(height)), i32(u32(cell) // u32(strips))
    return b, d, line - b * height, (cell - d * strips) * STRIP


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
    return Kernel(body, 6 * STRIP)


def forward_grid(batch: int, count: int, height: int, width: int) -> tuple[int, int]:
    """A grid row is an image row with all its hypotheses, which keeps it in the cache."""
    return batch * height, count * -(-width // STRIP)


@cache
def correlation_kernel(channels: int, groups: int) -> Kernel:
    """Writes the mean product in each group of channels."""
    load, sums, gather = loader(channels), group_summer(groups), _bilinear(channels)[0]
    share = f32(groups / channels)

    def body(
        line: int,
        cell: int,
        scratch: Array,
        reference: Array,
        source: Array,
        warps: Array,
        hypotheses: Array,
        out: Array,
    ) -> None:
        count, height, width = out.shape[1], out.shape[2], out.shape[3]
        b, d, row, start = _locate(line, cell, height, width)
        pixel, voxel = (b * height + row) * width + start, ((b * count + d) * height + row) * width + start
        _prepare(scratch, source, warps, hypotheses, b, d, row, start)
        for i in range(min(STRIP, width - start)):
            products = multiply(gather(source, _taps(scratch, source, b, i)), load(reference, pixel + i))
            store(out, voxel + i, multiply(sums(products), share))

    return _named(body, f"correlation_{channels}_{groups}")


@cache
def correlation_backward_kernel(channels: int, groups: int) -> Kernel:
    """From the volume's gradient, adds to `gradients`: the reference's and the source's, as in `maps`."""
    load, load_groups, (gather, scatter) = loader(channels), loader(groups), _bilinear(channels)
    share = f32(groups / channels)

    def body(
        b: int, _: int, scratch: Array, maps: Any, warps: Array, hypotheses: Array, volume: Array, gradients: Any
    ) -> None:
        count, height, width = volume.shape[1], volume.shape[2], volume.shape[3]
        for line in range(height * count):
            row, d = line // count, line % count
            for start in range(0, width, STRIP):
                pixel, voxel = (b * height + row) * width + start, ((b * count + d) * height + row) * width + start
                _prepare(scratch, maps[1], warps, hypotheses, b, d, row, start)
                for i in range(min(STRIP, width - start)):
                    taps, slope = _taps(scratch, maps[1], b, i), multiply(load_groups(volume, voxel + i), share)
                    own = multiply(gather(maps[1], taps), slope)
                    store(gradients[0], pixel + i, add(load(gradients[0], pixel + i), own))
                    scatter(gradients[1], taps, multiply(load(maps[0], pixel + i), slope))

    return _named(body, f"correlation_backward_{channels}_{groups}")


@cache
def moments_kernel(channels: int) -> Kernel:
    """Adds the warped source's difference from the reference to `sums[0]`, and its square to `sums[1]`."""
    load, gather = loader(channels), _bilinear(channels)[0]

    def body(
        line: int,
        cell: int,
        scratch: Array,
        reference: Array,
        source: Array,
        warps: Array,
        hypotheses: Array,
        sums: Array,
    ) -> None:
        batch, count, height, width = sums.shape[1], sums.shape[2], sums.shape[3], sums.shape[4]
        b, d, row, start = _locate(line, cell, height, width)
        pixel, first = (b * height + row) * width + start, ((b * count + d) * height + row) * width + start
        second = first + batch * count * height * width
        _prepare(scratch, source, warps, hypotheses, b, d, row, start)
        for i in range(min(STRIP, width - start)):
            gap = subtract(gather(source, _taps(scratch, source, b, i)), load(reference, pixel + i))
            store(sums, first + i, add(load(sums, first + i), gap))
            store(sums, second + i, add(load(sums, second + i), multiply(gap, gap)))

    return _named(body, f"moments_{channels}")


@cache
def moments_backward_kernel(channels: int) -> Kernel:
    """From the gradient of `sums`, adds to `gradients`: the reference's and the source's, as in `maps`."""
    load, (gather, scatter) = loader(channels), _bilinear(channels)

    def body(
        b: int, _: int, scratch: Array, maps: Any, warps: Array, hypotheses: Array, sums: Array, gradients: Any
    ) -> None:
        batch, count, height, width = sums.shape[1], sums.shape[2], sums.shape[3], sums.shape[4]
        for line in range(height * count):
            row, d = line // count, line % count
            for start in range(0, width, STRIP):
                pixel, first = (b * height + row) * width + start, ((b * count + d) * height + row) * width + start
                second = first + batch * count * height * width
                _prepare(scratch, maps[1], warps, hypotheses, b, d, row, start)
                for i in range(min(STRIP, width - start)):
                    taps = _taps(scratch, maps[1], b, i)
                    gap = subtract(gather(maps[1], taps), load(maps[0], pixel + i))
                    slope = add(load(sums, first + i), multiply(add(gap, gap), load(sums, second + i)))
                    store(gradients[0], pixel + i, subtract(load(gradients[0], pixel + i), slope))
                    scatter(gradients[1], taps, slope)

    return _named(body, f"moments_backward_{channels}")

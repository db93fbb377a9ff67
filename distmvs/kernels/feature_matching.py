"""Warping fused with the comparison of learned features.

Feature maps are [H, W, C] float32. Hypotheses are inverse depths, [D, H, W] or [D, 1, 1].
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import float32, uint64

from distmvs.kernels.device import Array
from distmvs.kernels.launch import Kernel, device_function

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@device_function
def _project(warp: Array, row: int, column: int, inverse_depth: float) -> tuple[float, float]:
    """To array coordinates, in which the first pixel's centre is 0."""
    x, y = float32(column) + HALF, float32(row) + HALF
    z = warp[2, 0] * x + warp[2, 1] * y + warp[2, 2] + warp[2, 3] * inverse_depth
    if not z > float32(1e-6):
        return float32(-2), float32(-2)
    u = warp[0, 0] * x + warp[0, 1] * y + warp[0, 2] + warp[0, 3] * inverse_depth
    v = warp[1, 0] * x + warp[1, 1] * y + warp[1, 2] + warp[1, 3] * inverse_depth
    return u / z - HALF, v / z - HALF


@device_function
def _taps(position: float, size: int) -> tuple[int, float, float]:
    """The first of two adjacent indices within the map, and their weights for linear interpolation with zero outside."""
    held = min(max(position, -ONE), float32(size))
    first = min(max(np.int32(held), 0), size - 2)
    offset = held - float32(first)
    return uint64(first), max(ONE - abs(offset), ZERO), max(ONE - abs(offset - ONE), ZERO)


@device_function
def _warp_texel(source: Array, u: float, v: float, channels: int, texel: Array) -> None:
    x, left, right = _taps(u, source.shape[1])
    y, top, bottom = _taps(v, source.shape[0])
    x1, y1 = x + uint64(1), y + uint64(1)
    for c in range(uint64(channels)):
        upper = left * source[y, x, c] + right * source[y, x1, c]
        texel[c] = top * upper + bottom * (left * source[y1, x, c] + right * source[y1, x1, c])


@device_function
def _hypothesis(hypotheses: Array, d: int, row: int, column: int) -> float:
    return hypotheses[d, min(row, hypotheses.shape[1] - 1), min(column, hypotheses.shape[2] - 1)]


def _named(body: Callable[..., None], name: str, scratch: int) -> Kernel:
    body.__name__ = name
    return Kernel(body, scratch)


@cache
def correlation_kernel(channels: int, groups: int) -> Kernel:
    """Writes the mean product per group of channels to `out` [D, H, W, G]."""
    members = channels // groups

    def body(
        row: int, column: int, texel: Array, reference: Array, source: Array, warp: Array, hypotheses: Array, out: Array
    ) -> None:
        for d in range(hypotheses.shape[0]):
            u, v = _project(warp, row, column, _hypothesis(hypotheses, d, row, column))
            _warp_texel(source, u, v, channels, texel)
            for group in range(groups):
                total = ZERO
                for c in range(group * members, (group + 1) * members):
                    total += texel[c] * reference[row, column, c]
                out[d, row, column, group] = total / float32(members)

    return _named(body, f"correlation_{channels}_{groups}", channels)


@cache
def moments_kernel(channels: int) -> Kernel:
    """Adds the source's difference from the reference to `first`, and its square to `second`, both [D, H, W, C]."""

    def body(
        row: int,
        column: int,
        texel: Array,
        reference: Array,
        source: Array,
        warp: Array,
        hypotheses: Array,
        first: Array,
        second: Array,
    ) -> None:
        for d in range(hypotheses.shape[0]):
            u, v = _project(warp, row, column, _hypothesis(hypotheses, d, row, column))
            _warp_texel(source, u, v, channels, texel)
            for c in range(channels):
                gap = texel[c] - reference[row, column, c]
                first[d, row, column, c] += gap
                second[d, row, column, c] += gap * gap

    return _named(body, f"moments_{channels}", channels)

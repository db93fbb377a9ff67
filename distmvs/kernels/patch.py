"""Compares a slanted patch of the reference with one source: the innermost loop of matching.

A plane is a disparity (inverse depth, scaled to pixels of a typical baseline) and its two image gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from distmvs.kernels.device import Array
from distmvs.kernels.launch import device_function
from distmvs.kernels.scalars import HALF, ONE, TINY, ZERO, clamp, f32, i32, most, u32

_QUADRANT = [(1, 0), (1, 1), (2, 0), (2, 2), (3, 1), (1, 3), (4, 0), (4, 3)]
_OFFSETS = [turned for x, y in _QUADRANT for turned in ((x, y), (-y, x), (-x, -y), (y, -x))]
_OFFSETS[4] = (0, 0)

# One flat loop of a fixed length, a multiple of 16, is what LLVM turns into vector gathers.
TAPS = len(_OFFSETS)
TAP_COLUMN, TAP_ROW = np.array(_OFFSETS, np.int32).T.copy()
TAP_X, TAP_Y = TAP_COLUMN.astype(np.float32), TAP_ROW.astype(np.float32)
MARGIN = 4  # the guide's border, as wide as the farthest tap
PATCH_SCRATCH = 2 * TAPS  # each tap's weight, then its weight times its centred grey value

UNSEEN = f32(1.2)  # the cost where a source does not show the point


class Sources(NamedTuple):
    texels: Array  # [sum of H * W] uint32: each pixel's 2 x 2 grey neighbourhood, so a bilinear tap is one load
    layout: Array  # [S, 3] int32: first texel, width, height
    warps: Array  # [S, 12] float32: (column, row, 1, disparity) to the source's homogeneous (column, row)


@device_function
def colour_distance(first: int, second: int) -> float:
    """Between two guide pixels, summed over red, green and blue."""
    red = f32(i32(first & u32(255))) - f32(i32(second & u32(255)))
    green = f32(i32((first >> u32(8)) & u32(255))) - f32(i32((second >> u32(8)) & u32(255)))
    blue = f32(i32((first >> u32(16)) & u32(255))) - f32(i32((second >> u32(16)) & u32(255)))
    return abs(red) + abs(green) + abs(blue)


@device_function
def likeness(distance: float) -> float:
    """Close to exp(-distance), without the call."""
    spread = ONE + distance * f32(0.25)
    spread *= spread
    return ONE / (spread * spread)


@device_function
def load_patch(scratch: Array, guide: Array, centre: int, stride: int, colour_falloff: float) -> float:
    """Weigh the taps round `guide[centre]` by their likeness to it, and return their grey variance.

    guide: [(H + 2 MARGIN) * stride] uint32, holding red, green, blue and grey bytes.
    """
    middle = guide[u32(centre)]
    middle_grey = f32(i32(middle >> u32(24)))
    total = first = second = ZERO
    for tap in range(TAPS):
        pixel = guide[u32(i32(centre) + i32(TAP_ROW[tap] * i32(stride)) + TAP_COLUMN[tap])]
        weight = likeness(colour_distance(pixel, middle) * colour_falloff)
        grey = f32(i32(pixel >> u32(24))) - middle_grey
        scratch[tap] = weight
        scratch[TAPS + tap] = grey
        total += weight
        first += weight * grey
        second += weight * grey * grey
    share = ONE / total
    mean = first * share
    for tap in range(TAPS):
        scratch[tap] *= share
        scratch[TAPS + tap] = scratch[tap] * (scratch[TAPS + tap] - mean)
    return most(second * share - mean * mean, ZERO)


@device_function
def project(
    sources: Sources, source: int, x: float, y: float, disparity: float
) -> tuple[float, float, float, float, float]:
    """A pixel's column and row in the source, their rates of change with disparity, and its depth / the source's."""
    warp, at = sources.warps, u32(source)
    ratio = ONE / (warp[at, 8] * x + warp[at, 9] * y + warp[at, 10] + warp[at, 11] * disparity)
    u = (warp[at, 0] * x + warp[at, 1] * y + warp[at, 2] + warp[at, 3] * disparity) * ratio
    v = (warp[at, 4] * x + warp[at, 5] * y + warp[at, 6] + warp[at, 7] * disparity) * ratio
    return u, v, (warp[at, 3] - u * warp[at, 11]) * ratio, (warp[at, 7] - v * warp[at, 11]) * ratio, ratio


@device_function
def compare_patch(
    scratch: Array,
    variance: float,
    noise: float,
    sources: Sources,
    source: int,
    seen_at: tuple[float, float, float, float, float],
    slope_x: float,
    slope_y: float,
) -> tuple[float, float, float]:
    """The cost 1 - ZNCC of the loaded patch on a plane, and the Gauss-Newton terms for its disparity.

    `seen_at` is from `project`. `noise`, a grey variance, flattens the cost where both patches are blank.
    The step that lowers the cost is the second result over the third.
    """
    warp, texels, at = sources.warps, sources.texels, u32(source)
    start, width = sources.layout[at, 0], sources.layout[at, 1]
    last_u, last_v = f32(width - 1), f32(sources.layout[at, 2] - 1)
    u, v, rate_u, rate_v, ratio = seen_at
    if not (ratio > ZERO and u >= -HALF and u <= last_u + HALF and v >= -HALF and v <= last_v + HALF):
        return UNSEEN, ZERO, ZERO
    middle = texels[u32(start + i32(v) * width + i32(u))]
    # Across one patch the homography is as good as affine.
    u_x = (warp[at, 0] - u * warp[at, 8]) * ratio + rate_u * slope_x
    u_y = (warp[at, 1] - u * warp[at, 9]) * ratio + rate_u * slope_y
    v_x = (warp[at, 4] - v * warp[at, 8]) * ratio + rate_v * slope_x
    v_y = (warp[at, 5] - v * warp[at, 9]) * ratio + rate_v * slope_y
    if middle == 0 or u_x * v_y - u_y * v_x < f32(0.08):  # masked, or the source sees the plane edge-on or from behind
        return UNSEEN, ZERO, ZERO

    offset = f32(i32(middle & u32(255)))  # keeps the float32 sums of squares small
    s = ss = rs = g = gg = gs = rg = ZERO  # weighted sums over source grey s, its gradient g and reference grey r
    for tap in range(TAPS):
        tap_u = clamp(u + u_x * TAP_X[tap] + u_y * TAP_Y[tap], ZERO, last_u)
        tap_v = clamp(v + v_x * TAP_X[tap] + v_y * TAP_Y[tap], ZERO, last_v)
        column, row = i32(tap_u), i32(tap_v)
        across, down = tap_u - f32(column), tap_v - f32(row)
        texel = texels[u32(start + i32(row * width) + column)]
        corner = f32(i32(texel & u32(255)))
        step_right = f32(i32((texel >> u32(8)) & u32(255))) - corner
        below = f32(i32((texel >> u32(16)) & u32(255)))
        twist = f32(i32(texel >> u32(24))) - below - step_right
        step_down = below - corner + across * twist
        grey = corner - offset + across * step_right + down * step_down
        gradient = (step_right + down * twist) * rate_u + step_down * rate_v
        weighted_grey, weighted_gradient = scratch[tap] * grey, scratch[tap] * gradient
        s += weighted_grey
        ss += weighted_grey * grey
        rs += scratch[TAPS + tap] * grey
        g += weighted_gradient
        gg += weighted_gradient * gradient
        gs += weighted_gradient * grey
        rg += scratch[TAPS + tap] * gradient
    precision = ONE / (most(ss - s * s, ZERO) + noise + TINY)
    norm = f32(math.sqrt(precision / (variance + noise + TINY)))
    covariance = gs - g * s
    along = covariance * precision
    curvature = most(gg - g * g - along * covariance, ZERO) * precision
    return ONE - (rs + HALF * noise) * norm, (rg - along * rs) * norm, curvature

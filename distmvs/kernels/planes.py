"""The field of planes that matching works on, and the kernels that resample, smooth and convert it."""

import math

import numpy as np

from distmvs.kernels.device import Array
from distmvs.kernels.launch import kernel
from distmvs.kernels.scalars import HALF, ONE, TINY, ZERO, clamp, f32, i32, least, most, u32

# A field is [H, W, CHANNELS] float32.
DISPARITY, SLOPE_X, SLOPE_Y = 0, 1, 2
CONFIDENCE = 3
WEIGHT = 4  # how firmly the photos fix the disparity: an inverse variance, up to a constant
COST = 5
FIRST_VIEW, SECOND_VIEW = 6, 7  # the sources that match this pixel best
CHANNELS = 8

MAX_SLANT = f32(15)  # the tangent of the steepest angle between a normal and its ray, roughly

_FIT_OFFSETS = [turned for x, y in [(1, 0), (2, 2), (4, 1), (2, 5)] for turned in ((x, y), (-y, x), (-x, -y), (y, -x))]
FIT_TAPS = len(_FIT_OFFSETS)
FIT_COLUMN, FIT_ROW = np.array(_FIT_OFFSETS, np.int32).T.copy()

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy


@kernel()
def planes_from_map(
    row: int,
    column: int,
    _: Array,
    field: Array,
    depth: Array,
    normal: Array,
    confidence: Array,
    lens: Intrinsics,
    unit: float,
) -> None:
    """Disparity is `unit` / depth. Pixels without depth get disparity 0."""
    fx, fy, cx, cy = lens
    nx, ny, nz = normal[row, column, 0], normal[row, column, 1], normal[row, column, 2]
    known = depth[row, column] > ZERO
    disparity = unit / depth[row, column] if known else ZERO
    facing = least(nx * (f32(column) + HALF - cx) / fx + ny * (f32(row) + HALF - cy) / fy + nz, -ONE / MAX_SLANT)
    field[row, column, DISPARITY] = disparity
    field[row, column, SLOPE_X] = disparity * nx / (facing * fx) if known else ZERO
    field[row, column, SLOPE_Y] = disparity * ny / (facing * fy) if known else ZERO
    field[row, column, CONFIDENCE] = confidence[row, column] if known else ZERO
    field[row, column, WEIGHT] = ZERO
    field[row, column, COST] = ONE
    field[row, column, FIRST_VIEW] = ZERO
    field[row, column, SECOND_VIEW] = ONE


@kernel()
def map_from_planes(
    row: int,
    column: int,
    _: Array,
    field: Array,
    depth: Array,
    normal: Array,
    confidence: Array,
    lens: Intrinsics,
    unit: float,
) -> None:
    fx, fy, cx, cy = lens
    disparity, slope_x, slope_y = (
        field[row, column, DISPARITY],
        field[row, column, SLOPE_X],
        field[row, column, SLOPE_Y],
    )
    known = disparity > ZERO
    nx, ny = slope_x * fx, slope_y * fy
    nz = most(disparity, TINY) - slope_x * (f32(column) + HALF - cx) - slope_y * (f32(row) + HALF - cy)
    scale = -ONE / f32(math.sqrt(nx * nx + ny * ny + nz * nz))
    depth[row, column] = unit / disparity if known else ZERO
    normal[row, column, 0] = nx * scale
    normal[row, column, 1] = ny * scale
    normal[row, column, 2] = nz * scale
    confidence[row, column] = field[row, column, CONFIDENCE] if known else ZERO


@kernel()
def resample_planes(
    row: int, column: int, _: Array, field: Array, prior: Array, coarse: Array, to_coarse: Intrinsics, gain: float
) -> None:
    """Extend the nearest coarse plane to this pixel, and note its disparity and confidence in prior [H, W, 2].

    `to_coarse` is the scale and offset from pixel positions here to there, and `gain` that of disparity to here.
    """
    scale_x, scale_y, shift_x, shift_y = to_coarse
    x, y = (f32(column) + HALF) * scale_x + shift_x, (f32(row) + HALF) * scale_y + shift_y
    at_x, at_y = i32(clamp(x, ZERO, f32(coarse.shape[1] - 1))), i32(clamp(y, ZERO, f32(coarse.shape[0] - 1)))
    for channel in range(CHANNELS):
        field[row, column, channel] = coarse[at_y, at_x, channel]
    disparity, slope_x, slope_y = (
        coarse[at_y, at_x, DISPARITY],
        coarse[at_y, at_x, SLOPE_X],
        coarse[at_y, at_x, SLOPE_Y],
    )
    extended = disparity + slope_x * (x - f32(at_x) - HALF) + slope_y * (y - f32(at_y) - HALF)
    field[row, column, DISPARITY] = prior[row, column, 0] = gain * most(extended, HALF * disparity)
    field[row, column, SLOPE_X] = gain * slope_x * scale_x
    field[row, column, SLOPE_Y] = gain * slope_y * scale_y
    prior[row, column, 1] = coarse[at_y, at_x, CONFIDENCE]


@kernel()
def fit_planes(
    row: int,
    column: int,
    _: Array,
    fitted: Array,
    field: Array,
    flat: Array,
    spacing: int,
    tolerance: float,
    own_share: float,
    stiffness: float,
) -> None:
    """Least squares over the nearby disparities that lie close to this pixel's plane, each by its weight.

    A patch alone fixes its slant poorly, and averaging along the surface thins it. `flat` is `field` in one dimension.
    """
    height, width = i32(field.shape[0]), i32(field.shape[1])
    disparity, slope_x, slope_y = (
        field[row, column, DISPARITY],
        field[row, column, SLOPE_X],
        field[row, column, SLOPE_Y],
    )
    sharpness = ONE / (tolerance * tolerance)
    n = x = y = xx = xy = yy = e = xe = ye = ZERO  # weighted sums over offsets x, y and errors e
    for tap in range(FIT_TAPS):
        tap_column = i32(min(max(i32(i32(column) + i32(FIT_COLUMN[tap] * i32(spacing))), i32(0)), i32(width - 1)))
        tap_row = i32(min(max(i32(i32(row) + i32(FIT_ROW[tap] * i32(spacing))), i32(0)), i32(height - 1)))
        at = u32(i32(i32(tap_row * width) + tap_column) * CHANNELS)
        dx, dy = f32(i32(tap_column - i32(column))), f32(i32(tap_row - i32(row)))
        error = flat[at] - disparity - slope_x * dx - slope_y * dy
        inlier = ONE / (ONE + error * error * sharpness)
        weight = flat[u32(at + u32(WEIGHT))] * inlier * inlier
        n += weight
        x += weight * dx
        y += weight * dy
        xx += weight * dx * dx
        xy += weight * dx * dy
        yy += weight * dy * dy
        e += weight * error
        xe += weight * dx * error
        ye += weight * dy * error
    own = field[row, column, WEIGHT]
    share = ONE / (n + own * own_share * (ONE + own * stiffness) + f32(0.01))
    damping = f32(0.5) * (n + own) + f32(0.01)
    xx, xy, yy = xx - x * x * share + damping, xy - x * y * share, yy - y * y * share + damping
    xe, ye = xe - x * e * share, ye - y * e * share
    inverse = ONE / most(xx * yy - xy * xy, TINY)
    turn_x, turn_y = (yy * xe - xy * ye) * inverse, (xx * ye - xy * xe) * inverse
    for channel in range(CHANNELS):
        fitted[row, column, channel] = field[row, column, channel]
    if disparity > ZERO:
        fitted[row, column, DISPARITY] = most(disparity + (e - turn_x * x - turn_y * y) * share, HALF * disparity)
        fitted[row, column, SLOPE_X] = slope_x + turn_x
        fitted[row, column, SLOPE_Y] = slope_y + turn_y

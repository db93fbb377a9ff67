"""Fits each pixel's plane to the disparities around it. A patch alone fixes its slant poorly, and its depth noisily."""

import math

from distmvs.kernels.device import Array
from distmvs.kernels.launch import kernel
from distmvs.kernels.patch import quarter_turns
from distmvs.kernels.planes import CHANNELS, DISPARITY, SLOPE_X, SLOPE_Y, WEIGHT
from distmvs.kernels.scalars import HALF, ONE, TINY, ZERO, clamp, f32, i32, most, u32

FIT_COLUMN, FIT_ROW = quarter_turns([(1, 0), (2, 2), (4, 1), (2, 5)])
FIT_TAPS = len(FIT_ROW)
TOLERANCE = f32(0.45)  # pixels of disparity; a tap this far off the plane keeps a quarter of its weight
FIRM = f32(12)  # the less a pixel's own weight is of this, the wider its taps spread
MAX_SPREAD = f32(4)
FLOOR = f32(0.01)  # keeps the equations solvable where nothing has weight


@kernel()
def fit_planes(row: int, column: int, _: Array, fitted: Array, field: Array, flat: Array) -> None:
    """Robust weighted least squares, from field [H, W, CHANNELS] into fitted. `flat` is `field` in one dimension."""
    at_y, at_x = u32(row), u32(column)
    last_row, width = i32(field.shape[0] - 1), i32(field.shape[1])
    disparity, own = field[at_y, at_x, DISPARITY], field[at_y, at_x, WEIGHT]
    slope_x, slope_y = field[at_y, at_x, SLOPE_X], field[at_y, at_x, SLOPE_Y]
    spread = i32(clamp(f32(math.sqrt(FIRM / (own + TINY))), ONE, MAX_SPREAD))
    n = x = y = xx = xy = yy = e = xe = ye = ZERO  # weighted sums over offsets x, y and errors e
    for tap in range(FIT_TAPS):
        tap_column = min(max(i32(i32(column) + i32(FIT_COLUMN[tap] * spread)), i32(0)), i32(width - 1))
        tap_row = min(max(i32(i32(row) + i32(FIT_ROW[tap] * spread)), i32(0)), last_row)
        at = u32(i32(i32(tap_row * width) + tap_column) * CHANNELS)
        dx, dy = f32(i32(tap_column - i32(column))), f32(i32(tap_row - i32(row)))
        error = flat[at] - disparity - slope_x * dx - slope_y * dy
        inlier = ONE / (ONE + error * error * (ONE / (TOLERANCE * TOLERANCE)))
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
    share = ONE / (n + own + FLOOR)
    damping = HALF * (n + own) + FLOOR
    xx, xy, yy = xx - x * x * share + damping, xy - x * y * share, yy - y * y * share + damping
    xe, ye = xe - x * e * share, ye - y * e * share
    inverse = ONE / most(xx * yy - xy * xy, TINY)
    turn_x, turn_y = (yy * xe - xy * ye) * inverse, (xx * ye - xy * xe) * inverse
    for channel in range(CHANNELS):
        fitted[at_y, at_x, channel] = field[at_y, at_x, channel]
    if disparity > ZERO:
        fitted[at_y, at_x, DISPARITY] = most(disparity + (e - turn_x * x - turn_y * y) * share, HALF * disparity)
        fitted[at_y, at_x, SLOPE_X], fitted[at_y, at_x, SLOPE_Y] = slope_x + turn_x, slope_y + turn_y

"""The field of planes that matching works on, and the kernels that resample and convert it."""

import math

from distmvs.geometry import Camera
from distmvs.kernels.device import Array
from distmvs.kernels.launch import kernel
from distmvs.kernels.scalars import HALF, ONE, TINY, ZERO, clamp, f32, i32, least, most

# A field is [H, W, CHANNELS] float32.
DISPARITY, SLOPE_X, SLOPE_Y = 0, 1, 2
CONFIDENCE = 3
WEIGHT = 4  # how firmly the photos fix the disparity: an inverse variance, up to a constant
COST = 5
FIRST_VIEW, SECOND_VIEW = 6, 7  # the sources that match this pixel best
CHANNELS = 8

MAX_SLANT = f32(15)  # the tangent of the steepest angle between a normal and its ray, roughly

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy


def lens_of(camera: Camera) -> Intrinsics:
    return f32(camera.fx), f32(camera.fy), f32(camera.cx), f32(camera.cy)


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
    min_disparity: float,
) -> None:
    """Pixels below `min_disparity` get no depth."""
    fx, fy, cx, cy = lens
    disparity, slope_x, slope_y = (
        field[row, column, DISPARITY],
        field[row, column, SLOPE_X],
        field[row, column, SLOPE_Y],
    )
    known = disparity > min_disparity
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

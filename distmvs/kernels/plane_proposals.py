"""A pixel's neighbours, the candidate planes that it takes from them, and how well each candidate suits them.

A plane is a pixel's disparity and that disparity's two slopes. `offsets` [J, 2] lists the neighbours as (x, y), ring by
ring, each ring having one in each of four directions. The grid is a band of rows from `top`, once for each sample.
"""

import numpy as np
from numba import uint64

from distmvs.kernels.device import Array
from distmvs.kernels.launch import device_function, kernel
from distmvs.kernels.scalars import ONE, ZERO, clamp, f32, i32, pixel_key, signed_uniform, uniform

DIRECTIONS, RINGS, FITS = 4, 4, 2
NEIGHBOURS = DIRECTIONS * RINGS
# The candidates, after the pixel's own plane.
_BORROWED = 1
_FITTED = _BORROWED + DIRECTIONS
_NUDGED, _SHAKEN, _RANDOM = range(_FITTED + FITS, _FITTED + FITS + 3)
CANDIDATES = _RANDOM + 1
# A candidate's cues, after its agreement with each ring.
_IN_FRONT, _STEP, _TO_OWN, _STEEPNESS, _TO_FITS = range(RINGS, RINGS + 5)
CUES = _TO_FITS + FITS

STEEPEST = f32(30)  # the tangent of a plane's angle to the image
_RUN = 4  # pixels in a row that try the same random disparity, and so read the same lines of the cache
_X, _Y, _THERE, _HERE, _WEIGHT, _SHARPNESS = range(0, 6 * NEIGHBOURS, NEIGHBOURS)


@kernel()
def survey_neighbours(
    row: int,
    x: int,
    _: Array,
    top: int,
    planes: Array,
    certainty: Array,
    offsets: Array,
    there: Array,
    here: Array,
    trust: Array,
) -> None:
    """Each neighbour's plane less the pixel's, at the neighbour and at the pixel, and its certainty. Each is
    [B, rows, W, J]."""
    b, line = row // there.shape[1], row % there.shape[1]
    y = top + line
    own = planes[b, y, x]
    for j in range(NEIGHBOURS):
        other_x, other_y = x + offsets[j, 0], y + offsets[j, 1]
        if 0 <= other_x < planes.shape[2] and 0 <= other_y < planes.shape[1]:
            other, dx, dy = planes[b, uint64(other_y), uint64(other_x)], f32(offsets[j, 0]), f32(offsets[j, 1])
            there[b, line, x, j] = other[0] - own[0] - own[1] * dx - own[2] * dy
            here[b, line, x, j] = other[0] - own[0] - other[1] * dx - other[2] * dy
            trust[b, line, x, j] = certainty[b, uint64(other_y), uint64(other_x)]
        else:
            there[b, line, x, j] = here[b, line, x, j] = ZERO
            trust[b, line, x, j] = f32(-np.inf)


@device_function
def _keep(candidate: Array, disparity: float, slope_x: float, slope_y: float, limits: Array) -> None:
    """Within the range of disparity, and not edge-on. `limits` is the lowest, the highest and the focal length."""
    disparity = clamp(disparity, limits[0], limits[1])
    steepest = STEEPEST * disparity / limits[2]
    candidate[0] = disparity
    candidate[1], candidate[2] = clamp(slope_x, -steepest, steepest), clamp(slope_y, -steepest, steepest)


@device_function
def _jitter(candidates: Array, key: int, run_key: int, limits: Array) -> None:
    disparity, slope_x, slope_y = candidates[0, 0], candidates[0, 1], candidates[0, 2]
    tilt = disparity / limits[2]  # the slope of a plane at 45 degrees
    turn_x = (tilt + abs(slope_x)) * signed_uniform(key, NEIGHBOURS)
    turn_y = (tilt + abs(slope_y)) * signed_uniform(key, NEIGHBOURS + 1)
    nudge, shake = f32(0.35) * signed_uniform(key, NEIGHBOURS + 2), signed_uniform(key, NEIGHBOURS + 3)
    _keep(candidates[_NUDGED], disparity + nudge, slope_x + f32(0.1) * turn_x, slope_y + f32(0.1) * turn_y, limits)
    _keep(candidates[_SHAKEN], disparity + f32(3) * shake * abs(shake), slope_x + turn_x, slope_y + turn_y, limits)
    anywhere = limits[0] + (limits[1] - limits[0]) * uniform(run_key, NEIGHBOURS + 4)
    lean_x, lean_y = signed_uniform(key, NEIGHBOURS + 5), signed_uniform(key, NEIGHBOURS + 6)
    steepness = f32(0.3) * tilt / (f32(1.05) - max(abs(lean_x), abs(lean_y)))  # mostly gentle, now and then a wall
    _keep(candidates[_RANDOM], anywhere, lean_x * steepness, lean_y * steepness, limits)


@device_function
def _closeness(first: Array, second: Array) -> float:
    gap = abs(first[0] - second[0]) + f32(2) * (abs(first[1] - second[1]) + abs(first[2] - second[2]))
    return ONE / (ONE + f32(3) * gap)


@device_function
def _describe(scratch: Array, count: int, candidates: Array, n: int, focal: float, cues: Array) -> None:
    own, plane = candidates[0], candidates[n]
    step, turn_x, turn_y = plane[0] - own[0], plane[1] - own[1], plane[2] - own[2]
    ring_0 = ring_1 = ring_2 = ring_3 = in_front = ZERO
    for j in range(uint64(count)):  # a count that LLVM cannot see keeps it from unrolling what it should vectorise
        there = scratch[uint64(_THERE) + j] - step - turn_x * scratch[uint64(_X) + j] - turn_y * scratch[uint64(_Y) + j]
        here = scratch[uint64(_HERE) + j] - step
        weight = scratch[uint64(_WEIGHT) + j]
        agreement = weight / (ONE + (abs(there) + abs(here)) * scratch[uint64(_SHARPNESS) + j])
        ring = i32(j // uint64(DIRECTIONS))
        ring_0 += agreement if ring == 0 else ZERO
        ring_1 += agreement if ring == 1 else ZERO
        ring_2 += agreement if ring == 2 else ZERO
        ring_3 += agreement if ring == 3 else ZERO
        in_front += weight - agreement if here < ZERO else ZERO
    cues[0], cues[1], cues[2], cues[3], cues[_IN_FRONT] = ring_0, ring_1, ring_2, ring_3, in_front / f32(RINGS)
    cues[_STEP] = step / (abs(step) + f32(2))
    cues[_TO_OWN] = _closeness(plane, own)
    steepness = (abs(plane[1]) + abs(plane[2])) * focal
    cues[_STEEPNESS] = steepness / (steepness + f32(2) * plane[0])
    for fit in range(FITS):
        cues[_TO_FITS + fit] = _closeness(plane, candidates[_FITTED + fit])


@kernel(scratch=6 * NEIGHBOURS)
def propose_planes(
    row: int,
    x: int,
    scratch: Array,
    top: int,
    seed: int,
    planes: Array,
    limits: Array,
    offsets: Array,
    there: Array,
    here: Array,
    weights: Array,
    fits: Array,
    candidates: Array,
    cues: Array,
) -> None:
    """Fills `candidates` [B, rows, W, CANDIDATES, 3] and their `cues` [B, rows, W, CANDIDATES, CUES]."""
    b, line = row // there.shape[1], row % there.shape[1]
    y = top + line
    own, out, weight, limit = planes[b, y, x], candidates[b, line, x], weights[b, line, x], limits[b]
    key = pixel_key(seed, b * planes.shape[1] + y, x)
    out[0, 0], out[0, 1], out[0, 2] = own[0], own[1], own[2]

    for ring in range(RINGS):
        total = f32(0.2)
        for j in range(ring * DIRECTIONS, (ring + 1) * DIRECTIONS):
            total += weight[j]
        sharpness = ONE / (f32(0.4) + f32(0.08) * abs(f32(offsets[ring * DIRECTIONS, 0])))
        for j in range(ring * DIRECTIONS, (ring + 1) * DIRECTIONS):
            scratch[_X + j], scratch[_Y + j] = f32(offsets[j, 0]), f32(offsets[j, 1])
            scratch[_THERE + j], scratch[_HERE + j] = there[b, line, x, j], here[b, line, x, j]
            scratch[_WEIGHT + j], scratch[_SHARPNESS + j] = weight[j] / total, sharpness

    # From each direction, the neighbour that is most trusted and has most news.
    for direction in range(DIRECTIONS):
        best, best_merit = direction, -ONE
        for ring in range(RINGS):
            j = ring * DIRECTIONS + direction
            news = scratch[_HERE + j] * scratch[_HERE + j] + f32(0.005)
            trust = weight[j] + f32(0.02) if weight[j] > ZERO else ZERO
            merit = trust * news / (news + f32(0.25)) * (f32(1.3) + signed_uniform(key, j))
            best, best_merit = (j, merit) if merit > best_merit else (best, best_merit)
        other_x = min(max(x + offsets[best, 0], 0), planes.shape[2] - 1)
        other = planes[b, min(max(y + offsets[best, 1], 0), planes.shape[1] - 1), other_x]
        _keep(out[_BORROWED + direction], own[0] + scratch[_HERE + best], other[1], other[2], limit)

    for fit in range(FITS):
        change = fits[b, line, x, fit]
        _keep(out[_FITTED + fit], own[0] + change[0], own[1] + change[1], own[2] + change[2], limit)

    _jitter(out, key, pixel_key(seed, b * planes.shape[1] + y, x // _RUN), limit)
    for n in range(CANDIDATES):
        _describe(scratch, len(offsets), out, n, limit[2], cues[b, line, x, n])

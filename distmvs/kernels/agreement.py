"""Checks a view's pixels against one neighbour's map, and merges the samples that agree."""

import math
from typing import NamedTuple

from distmvs.kernels.device import Array
from distmvs.kernels.launch import kernel
from distmvs.kernels.planes import Intrinsics
from distmvs.kernels.scalars import HALF, ONE, ZERO, f32, i32, least, most, u32

# A tally is [H, W, TALLY_CHANNELS] float32, and starts as zeros.
VIEWS = 0  # neighbours that agree; CEDED once one of them owns the point
WEIGHT = 1  # their summed weights
SHIFT = 2  # the weighted sum of their relative depth differences
NORMAL = 3  # the weighted sum of their normals, in three channels
SUPPORT = 6  # their summed confidence, less that of the neighbours that see through the point
TALLY_CHANNELS = 7

CEDED = f32(-1)
MAX_PARALLAX = f32(0.4)  # radians; wider baselines do not tighten the tolerance, because they match less exactly
FAR_OFF = f32(3)  # tolerances
NEAR_MISS = f32(0.3)  # the share of its confidence that a neighbour just outside the tolerance counts against

# TransMVSNet's dynamic rule: grade n allows n times these errors, in the round trip and in relative depth.
GRADES, GRADE_PIXELS, GRADE_DEPTH = 10, f32(1 / 4), f32(1 / 1300)


class Map(NamedTuple):
    depth: Array  # [H, W] float32
    normal: Array  # [H, W, 3] float32
    confidence: Array  # [H, W] float32
    lens: Intrinsics


class Rule(NamedTuple):
    min_confidence: float
    max_disparity_error: float
    dynamic: bool  # judge by the dynamic rule's grades instead of `max_disparity_error`
    cede_below: float  # the neighbour owns a point where its footprint is below this share of ours


@kernel()
def tally_neighbour(
    row: int, column: int, _: Array, tally: Array, grades: Array, own: Map, other: Map, pose: Array, rule: Rule
) -> None:
    """pose: [3, 4] float32, from this view's frame to the neighbour's.

    grades: [H, W, GRADES] uint8, for the dynamic rule: how many neighbours meet each grade and none stricter.
    """
    y, x = u32(row), u32(column)
    depth = own.depth[y, x]
    if not (depth > ZERO and own.confidence[y, x] >= rule.min_confidence) or tally[y, x, VIEWS] < ZERO:
        return
    fx, fy, cx, cy = own.lens
    other_fx, other_fy, other_cx, other_cy = other.lens
    ray_x, ray_y = (f32(column) + HALF - cx) / fx, (f32(row) + HALF - cy) / fy
    # In the neighbour's frame and in units of this pixel's depth: the ray, our centre, and the point.
    rx = pose[0, 0] * ray_x + pose[0, 1] * ray_y + pose[0, 2]
    ry = pose[1, 0] * ray_x + pose[1, 1] * ray_y + pose[1, 2]
    rz = pose[2, 0] * ray_x + pose[2, 1] * ray_y + pose[2, 2]
    tx, ty, tz = pose[0, 3] / depth, pose[1, 3] / depth, pose[2, 3] / depth
    pz = rz + tz
    px, py = (rx + tx) / pz, (ry + ty) / pz
    u, v = other_fx * px + other_cx, other_fy * py + other_cy
    if not (pz > ZERO and u >= ZERO and v >= ZERO and u < f32(other.depth.shape[1]) and v < f32(other.depth.shape[0])):
        return
    at_v, at_u = u32(i32(v)), u32(i32(u))
    their_depth, their_confidence = other.depth[at_v, at_u] / depth, other.confidence[at_v, at_u]
    if not (their_depth > ZERO and their_confidence >= rule.min_confidence):
        return

    # Their normal in our frame; the mean of the two stands for the surface, so that both views decide alike.
    mx, my, mz = other.normal[at_v, at_u, 0], other.normal[at_v, at_u, 1], other.normal[at_v, at_u, 2]
    turned_x = pose[0, 0] * mx + pose[1, 0] * my + pose[2, 0] * mz
    turned_y = pose[0, 1] * mx + pose[1, 1] * my + pose[2, 1] * mz
    turned_z = pose[0, 2] * mx + pose[1, 2] * my + pose[2, 2] * mz
    nx, ny, nz = own.normal[y, x, 0], own.normal[y, x, 1], own.normal[y, x, 2]
    sx = mx + pose[0, 0] * nx + pose[0, 1] * ny + pose[0, 2] * nz
    sy = my + pose[1, 0] * nx + pose[1, 1] * ny + pose[1, 2] * nz
    sz = mz + pose[2, 0] * nx + pose[2, 1] * ny + pose[2, 2] * nz
    own_facing = most(-(sx * rx + sy * ry + sz * rz), f32(0.2))
    their_facing = most(-(sx * px + sy * py + sz), f32(0.2))

    # Their plane's depth where the point projects, and how far along our ray that plane lies.
    off_u, off_v = (u - f32(i32(u)) - HALF) / other_fx, (v - f32(i32(v)) - HALF) / other_fy
    their_depth *= ONE + (mx * off_u + my * off_v) / most(-(mx * px + my * py + mz), f32(0.1))
    gap = their_depth - pz
    shift = gap * their_facing / own_facing
    along_u, along_v = other_fx * (rx - px * rz) / pz, other_fy * (ry - py * rz) / pz
    parallax = f32(math.sqrt(along_u * along_u + along_v * along_v))
    miss = least(abs(shift), abs(gap)) * pz / their_depth  # in inverse depth, as a share of ours
    error = miss * least(parallax, fx * MAX_PARALLAX) / rule.max_disparity_error
    grade = abs(shift) * most(parallax / GRADE_PIXELS, ONE / GRADE_DEPTH)
    if rule.dynamic:
        error = grade / f32(GRADES)
    if error > ONE:
        if error < FAR_OFF:
            tally[y, x, SUPPORT] -= NEAR_MISS * their_confidence
        elif gap > ZERO:  # they see through the point; if they see something before it, it may just be hidden
            tally[y, x, SUPPORT] -= their_confidence
        return
    if nx * turned_x + ny * turned_y + nz * turned_z < ZERO:
        return
    own_area, their_area = ONE / (fx * fy * own_facing), pz * pz / (other_fx * other_fy * their_facing)
    if their_area < rule.cede_below * own_area:
        tally[y, x, VIEWS] = CEDED
        return
    if rule.dynamic:
        grades[y, x, min(int(grade), GRADES - 1)] += 1
    weight = their_confidence * least(own_area / their_area, ONE)
    tally[y, x, VIEWS] += ONE
    tally[y, x, WEIGHT] += weight
    tally[y, x, SHIFT] += weight * (shift if abs(shift) < f32(2) * abs(gap) else gap)
    tally[y, x, NORMAL] += weight * turned_x
    tally[y, x, NORMAL + 1] += weight * turned_y
    tally[y, x, NORMAL + 2] += weight * turned_z
    tally[y, x, SUPPORT] += their_confidence

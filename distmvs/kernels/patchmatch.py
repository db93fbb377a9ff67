"""One PatchMatch visit: a pixel tries its neighbours' planes and some of its own making, and keeps the best.

A plane travels with the two sources that match it best, so a trial costs two comparisons however many there are.
"""

import math
from typing import NamedTuple

import numpy as np

from distmvs.kernels.device import Array
from distmvs.kernels.launch import device_function, kernel
from distmvs.kernels.patch import (
    MARGIN,
    PATCH_SCRATCH,
    UNSEEN,
    Sources,
    colour_distance,
    compare_patch,
    likeness,
    load_patch,
    project,
)
from distmvs.kernels.planes import (
    CONFIDENCE,
    COST,
    DISPARITY,
    FIRST_VIEW,
    MAX_SLANT,
    SECOND_VIEW,
    SLOPE_X,
    SLOPE_Y,
    WEIGHT,
)
from distmvs.kernels.scalars import (
    HALF,
    ONE,
    TINY,
    TWO,
    ZERO,
    clamp,
    f32,
    i32,
    least,
    most,
    pixel_key,
    signed_uniform,
    u32,
    uniform,
)

NEIGHBOURS = 8  # four near and four far, all on the other colour of the checkerboard
STEP_X = np.array([1, 0, -1, 0] * 2, np.int32)
STEP_Y = np.array([0, 1, 0, -1] * 2, np.int32)

# Scratch after the patch: each neighbour's plane extended to this pixel, its say, and where it is.
PROPOSED, SAY, AT_ROW, AT_COLUMN = (PATCH_SCRATCH + NEIGHBOURS * part for part in range(4))


class SourceMaps(NamedTuple):
    """The sources' own first maps, for the geometric term."""

    disparity: Array  # [sum of H * W] float32, in the reference's unit; 0 where unknown
    layout: Array  # [S, 3] int32: start, width and height, which are 0 for a source without a map
    from_source: Array  # [S, 4] float32: scales and offsets from a source's column and row to its map's


class Search(NamedTuple):
    seed: int
    guesses: int  # planes drawn from the whole range, by pixels that match badly
    jitters: int  # perturbed copies of the best plane
    min_disparity: float
    max_disparity: float
    focal: float
    distinct: float  # a neighbour's plane is tried if it differs by this many pixels of disparity
    survey_above: float  # the other sources are tried if the cost is above this
    colour_falloff: float
    noise: float
    blank: float  # the grey variance at which the photos and the prior count alike
    smoothness: float
    blank_smoothness: float
    prior: float
    geometric: float
    second_cap: float
    short_baseline: float
    prior_pull: float
    inherit: float


Plane = tuple[float, float, float]
Match = tuple[float, float, float]  # cost, and the weighted Gauss-Newton terms


@device_function
def _match(
    scratch: Array,
    variance: float,
    sources: Sources,
    maps: SourceMaps,
    search: Search,
    source: int,
    x: float,
    y: float,
    plane: Plane,
) -> Match:
    """One source's verdict on a plane."""
    seen_at = project(sources, source, x, y, plane[0])
    cost, pull, curvature = compare_patch(scratch, variance, search.noise, sources, source, seen_at, plane[1], plane[2])
    if cost >= UNSEEN:
        return UNSEEN, ZERO, ZERO
    u, v, rate_u, rate_v, ratio = seen_at
    rate = f32(math.sqrt(rate_u * rate_u + rate_v * rate_v))
    trust = most(ONE - cost, ZERO)
    trust = trust * trust / (most(cost, ZERO) + f32(0.05))
    cost += search.short_baseline * most(ONE - rate, ZERO)  # a near twin of the reference agrees with any plane
    at = u32(source)
    width, height = maps.layout[at, 1], maps.layout[at, 2]
    if width > 0:
        column = i32(clamp(u * maps.from_source[at, 0] + maps.from_source[at, 2], ZERO, f32(width - 1)))
        row = i32(clamp(v * maps.from_source[at, 1] + maps.from_source[at, 3], ZERO, f32(height - 1)))
        theirs = maps.disparity[u32(maps.layout[at, 0] + row * width + column)]
        cost += search.geometric * clamp(
            (abs(theirs / ratio - plane[0]) * least(rate, ONE) - f32(0.3)) * HALF, ZERO, ONE
        )
    return cost, trust * pull, trust * curvature


@device_function
def _pair_cost(first: float, second: float, search: Search) -> float:
    """The worse source counts only up to a cap, because many points are seen by one."""
    better = least(first, second)
    return HALF * (better + least(most(first, second), most(better, search.second_cap)))


@device_function
def _consult_neighbours(
    scratch: Array, field: Array, guide: Array, row: int, column: int, key: int, falloff: float
) -> None:
    height, width = field.shape[0], field.shape[1]
    stride = width + 2 * MARGIN
    colour = guide[u32((row + MARGIN) * stride + column + MARGIN)]
    far = 5 + 2 * i32(uniform(key, 0) * uniform(key, 1) * f32(16))
    for index in range(NEIGHBOURS):
        reach = 1 + 2 * (key & 1) if index < 4 else far
        y, x = row + reach * STEP_Y[index], column + reach * STEP_X[index]
        scratch[PROPOSED + index] = scratch[SAY + index] = ZERO
        if 0 <= y < height and 0 <= x < width:
            at_y, at_x = u32(y), u32(x)
            if field[at_y, at_x, DISPARITY] > ZERO:
                rise = field[at_y, at_x, SLOPE_X] * f32(column - x) + field[at_y, at_x, SLOPE_Y] * f32(row - y)
                scratch[PROPOSED + index] = field[at_y, at_x, DISPARITY] + rise
                distance = colour_distance(colour, guide[u32((y + MARGIN) * stride + x + MARGIN)])
                scratch[SAY + index] = likeness(distance * falloff) * (f32(0.2) + field[at_y, at_x, CONFIDENCE])
                scratch[AT_ROW + index], scratch[AT_COLUMN + index] = f32(y), f32(x)


@device_function
def _dissent(scratch: Array, disparity: float) -> float:
    """From 0, if the neighbours' planes pass through this disparity, to about 1."""
    total = ZERO
    for index in range(NEIGHBOURS):
        total += scratch[SAY + index] * least(abs(scratch[PROPOSED + index] - disparity), TWO)
    return total * f32(0.5 / NEIGHBOURS)


@device_function
def _is_new(scratch: Array, index: int, own: float, distinct: float) -> bool:
    """Whether a neighbour proposes another disparity than the pixel's own and than the neighbours before it."""
    proposed = scratch[PROPOSED + index]
    if not (proposed > ZERO and abs(proposed - own) > distinct):
        return False
    nearest = distinct
    for earlier in range(index):
        nearest = least(abs(proposed - scratch[PROPOSED + earlier]), nearest)
    return nearest >= distinct


@kernel(scratch=PATCH_SCRATCH + 4 * NEIGHBOURS)
def visit(
    row: int,
    pair: int,
    scratch: Array,
    field: Array,  # [H, W, CHANNELS], updated in place on one colour of the checkerboard
    prior: Array,  # [H, W, 2]: the disparity and confidence that the field started with
    guide: Array,
    sources: Sources,
    maps: SourceMaps,
    search: Search,
    parity: int,
) -> None:
    column = 2 * pair + ((row + parity) & 1)
    if column >= field.shape[1]:
        return
    stride = field.shape[1] + 2 * MARGIN
    centre = (row + MARGIN) * stride + column + MARGIN
    if guide[u32(centre)] == 0:  # masked
        field[row, column, DISPARITY] = field[row, column, WEIGHT] = ZERO
        return
    x, y, count = f32(column), f32(row), sources.layout.shape[0]
    key = pixel_key(search.seed, row, column)
    variance = load_patch(scratch, guide, centre, stride, search.colour_falloff)
    _consult_neighbours(scratch, field, guide, row, column, key, search.colour_falloff)
    blankness = search.blank / (variance + search.blank)
    smoothness = search.smoothness + search.blank_smoothness * blankness
    expected, expected_confidence = prior[row, column, 0], prior[row, column, 1]
    belief = blankness * expected_confidence

    own = field[row, column, DISPARITY]
    best = (ZERO, ZERO, ZERO)
    best_total, best_first, best_second = f32(100), 0, 0
    first_match = second_match = (UNSEEN, ZERO, ZERO)
    for trial in range(1 + NEIGHBOURS + search.guesses + search.jitters):
        if trial <= NEIGHBOURS:
            at_y, at_x, disparity = u32(row), u32(column), own
            if trial > 0:
                if not _is_new(scratch, trial - 1, own, search.distinct):
                    continue
                at_y, at_x = u32(i32(scratch[AT_ROW + trial - 1])), u32(i32(scratch[AT_COLUMN + trial - 1]))
                disparity = scratch[PROPOSED + trial - 1]
            plane = (disparity, field[at_y, at_x, SLOPE_X], field[at_y, at_x, SLOPE_Y])
            first = min(int(field[at_y, at_x, FIRST_VIEW]), count - 1)
            second = min(int(field[at_y, at_x, SECOND_VIEW]), count - 1)
        elif trial <= NEIGHBOURS + search.guesses:
            if best_total < f32(0.3):
                continue
            disparity = search.min_disparity + uniform(key, 8 * trial) * (search.max_disparity - search.min_disparity)
            tilt = TWO * uniform(key, 8 * trial + 1) * disparity / search.focal
            plane = (disparity, tilt * signed_uniform(key, 8 * trial + 2), tilt * signed_uniform(key, 8 * trial + 3))
            first = int(uniform(key, 8 * trial + 4) * uniform(key, 8 * trial + 5) * f32(count))
            second = (first + 1 + int(uniform(key, 8 * trial + 6) * f32(count - 1))) % count
        else:
            if best_total < f32(0.1):
                continue
            size = uniform(key, 8 * trial)
            tilt = size * (best[0] / search.focal + HALF * (abs(best[1]) + abs(best[2])))
            plane = (
                best[0] + f32(3) * size * size * signed_uniform(key, 8 * trial + 1),
                best[1] + tilt * signed_uniform(key, 8 * trial + 2),
                best[2] + tilt * signed_uniform(key, 8 * trial + 3),
            )
            first, second = best_first, best_second
        if not plane[0] > ZERO:
            continue
        steepest = MAX_SLANT * plane[0] / search.focal
        plane = (
            clamp(plane[0], search.min_disparity, search.max_disparity),
            clamp(plane[1], -steepest, steepest),
            clamp(plane[2], -steepest, steepest),
        )
        penalty = smoothness * _dissent(scratch, plane[0]) + search.prior * belief * least(
            abs(plane[0] - expected) * HALF, ONE
        )
        if penalty >= best_total:
            continue
        one = other = _match(scratch, variance, sources, maps, search, first, x, y, plane)
        if penalty + f32(0.85) * one[0] >= best_total:
            continue
        if second != first:
            other = _match(scratch, variance, sources, maps, search, second, x, y, plane)
        total = penalty + _pair_cost(one[0], other[0], search)
        if total < best_total:
            best, best_total = plane, total
            best_first, best_second, first_match, second_match = first, second, one, other
            if other[0] < one[0]:
                best_first, best_second, first_match, second_match = second, first, other, one
    if not best[0] > ZERO:
        return

    pull, weight = first_match[1] + second_match[1], first_match[2] + second_match[2]
    if second_match[0] > search.survey_above:
        tried_first, tried_second = best_first, best_second
        for source in range(count):
            if source == tried_first or source == tried_second:  # noqa: SIM109 (a tuple would be built per pixel)
                continue
            match = _match(scratch, variance, sources, maps, search, source, x, y, best)
            pull, weight = pull + match[1], weight + match[2]
            if match[0] < first_match[0]:
                best_first, best_second, first_match, second_match = source, best_first, match, first_match
            elif match[0] < second_match[0]:
                best_second, second_match = source, match

    gap = expected - best[0]
    kinship = ONE / (ONE + gap * gap)
    hold = search.prior_pull * belief * kinship
    step = clamp((pull + hold * gap) / (weight + hold + f32(0.02) + TINY), -f32(0.7), f32(0.7))
    cost = _pair_cost(first_match[0], second_match[0], search)
    matched = clamp(ONE - f32(1.6) * (f32(0.7) * first_match[0] + f32(0.3) * cost), ZERO, ONE) * (
        ONE - blankness * HALF
    )
    field[row, column, DISPARITY] = clamp(best[0] + step, search.min_disparity, search.max_disparity)
    field[row, column, SLOPE_X], field[row, column, SLOPE_Y] = best[1], best[2]
    field[row, column, CONFIDENCE] = least(matched + (ONE - matched) * search.inherit * belief * kinship, ONE)
    field[row, column, WEIGHT] = weight + hold + f32(0.01)
    field[row, column, COST] = cost
    field[row, column, FIRST_VIEW], field[row, column, SECOND_VIEW] = f32(best_first), f32(best_second)

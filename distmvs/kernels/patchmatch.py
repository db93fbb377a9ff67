"""One PatchMatch visit: a pixel tries its neighbours' planes and some of its own making, and keeps the best.

A plane travels with the two sources that match it best, so a trial costs two comparisons however many there are.
"""

from typing import NamedTuple

from distmvs.kernels.device import Array
from distmvs.kernels.launch import device_function, kernel
from distmvs.kernels.patch import MARGIN, UNSEEN, Plane, Sources, load_patch
from distmvs.kernels.plane_cost import (
    AT_COLUMN,
    AT_ROW,
    COST_SCRATCH,
    NEIGHBOURS,
    PROPOSED,
    SourceMaps,
    consult_neighbours,
    dissent,
    is_new,
    pair_cost,
    verdict,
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

BLANK = f32(2)  # the grey variance at which a patch counts as half blank
SMOOTHNESS, BLANK_SMOOTHNESS = f32(0.6), f32(0.3)  # the cost of dissent, and what a blank patch adds to it
LOYALTY, VOID_LOYALTY = f32(0.1), f32(1)  # the cost of leaving a confident prior: if blank, and if quite featureless
GUESS_ABOVE, JITTER_ABOVE = f32(0.3), f32(0.1)  # costs below which such trials are a waste
CALM = f32(0.06)  # dissent that a settled pixel ignores
MAX_STEP = f32(0.7)  # pixels; a bilinear gradient holds no further
INHERITED = f32(0.9)  # the share of the prior's confidence that a blank pixel keeps by staying there
COARSER = f32(0.5)  # and that any pixel keeps: foliage and noisy photos may match only at a coarser level
RANGE_SLACK = f32(2)  # a surface may be followed this far beyond the planned depth range
BEYOND_RANGE = f32(0.1)  # the cost of lying farther still, so that only what really matches there stays there
HORIZON = f32(1e-3)  # the disparity that stands for infinity


class Search(NamedTuple):
    seed: int
    guesses: int  # planes drawn from the whole range; the first is at infinity, where clouds are
    jitters: int  # perturbed copies of the best plane
    min_disparity: float  # of the guesses
    max_disparity: float
    focal: float
    distinct: float  # a neighbour's plane is tried if it differs by this many pixels of disparity
    survey_above: float  # all the other sources are asked if the pair's worse cost is above this
    settled_below: float  # a pixel with a lower cost is skipped, unless its neighbours dissent


Trial = tuple[Plane, int, int]  # a plane and its two sources


@device_function
def _borrow(field: Array, row: int, column: int, disparity: float, count: int) -> Trial:
    y, x = u32(row), u32(column)
    first, second = min(int(field[y, x, FIRST_VIEW]), count - 1), min(int(field[y, x, SECOND_VIEW]), count - 1)
    return (disparity, field[y, x, SLOPE_X], field[y, x, SLOPE_Y]), first, second


@device_function
def _guess(search: Search, key: int, draw: int, at_infinity: bool, count: int) -> Trial:
    span = search.max_disparity - search.min_disparity
    disparity = HORIZON if at_infinity else search.min_disparity + uniform(key, draw) * span
    tilt = TWO * uniform(key, draw + 1) * disparity / search.focal
    first = int(uniform(key, draw + 2) * f32(count))
    second = first + 1 + int(uniform(key, draw + 3) * f32(count - 1))
    plane = (disparity, tilt * signed_uniform(key, draw + 4), tilt * signed_uniform(key, draw + 5))
    return plane, first, second if second < count else second - count


@device_function
def _jitter(search: Search, key: int, draw: int, plane: Plane) -> Plane:
    size = uniform(key, draw)
    tilt = size * (plane[0] / search.focal + HALF * (abs(plane[1]) + abs(plane[2])))
    return (
        plane[0] + f32(3) * size * size * signed_uniform(key, draw + 1),
        plane[1] + tilt * signed_uniform(key, draw + 2),
        plane[2] + tilt * signed_uniform(key, draw + 3),
    )


@device_function
def _within_limits(search: Search, plane: Plane) -> Plane:
    disparity = clamp(plane[0], HORIZON, RANGE_SLACK * search.max_disparity)
    steepest = MAX_SLANT * disparity / search.focal
    return disparity, clamp(plane[1], -steepest, steepest), clamp(plane[2], -steepest, steepest)


@kernel(scratch=COST_SCRATCH)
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
    own = field[row, column, DISPARITY]
    consult_neighbours(scratch, field, guide, row, column, key)
    if field[row, column, COST] < search.settled_below and dissent(scratch, own) < CALM:
        return
    patch = load_patch(scratch, guide, centre, stride)
    blankness = BLANK / (patch[0] + BLANK)
    smoothness = SMOOTHNESS + BLANK_SMOOTHNESS * blankness
    expected, belief = prior[row, column, 0], blankness * prior[row, column, 1]
    loyalty = LOYALTY + VOID_LOYALTY * (blankness * blankness) * (blankness * blankness) * (blankness * blankness)

    # One loop over every kind of trial, so that the comparison is compiled once.
    best, best_total, best_first, best_second = (ZERO, ZERO, ZERO), f32(100), 0, 0
    first_match = second_match = (UNSEEN, ZERO, ZERO)
    for trial in range(1 + NEIGHBOURS + search.guesses + search.jitters):
        if trial == 0:
            plane, first, second = _borrow(field, row, column, own, count)
        elif trial <= NEIGHBOURS:
            if not is_new(scratch, trial - 1, own, search.distinct):
                continue
            at_row, at_column = i32(scratch[AT_ROW + trial - 1]), i32(scratch[AT_COLUMN + trial - 1])
            plane, first, second = _borrow(field, at_row, at_column, scratch[PROPOSED + trial - 1], count)
        elif trial <= NEIGHBOURS + search.guesses:
            if best_total < GUESS_ABOVE:
                continue
            plane, first, second = _guess(search, key, 8 * trial, trial == NEIGHBOURS + 1, count)
        else:
            if best_total < JITTER_ABOVE:
                continue
            plane, first, second = _jitter(search, key, 8 * trial, best), best_first, best_second
        if not plane[0] > ZERO:
            continue
        plane = _within_limits(search, plane)
        penalty = smoothness * dissent(scratch, plane[0])
        penalty += loyalty * belief * least(abs(plane[0] - expected) * HALF, ONE)
        if plane[0] * RANGE_SLACK < search.min_disparity:
            penalty += BEYOND_RANGE
        if penalty >= best_total:
            continue
        one = other = verdict(scratch, patch, sources, maps, first, x, y, plane)
        if penalty + f32(0.85) * one[0] >= best_total:  # the second source is rarely much kinder than the first
            continue
        if second != first:
            other = verdict(scratch, patch, sources, maps, second, x, y, plane)
        total = penalty + pair_cost(one[0], other[0])
        if total < best_total:
            best, best_total = plane, total
            best_first, best_second, first_match, second_match = first, second, one, other
            if other[0] < one[0]:
                best_first, best_second, first_match, second_match = second, first, other, one
    if not best[0] > ZERO:
        return

    pull, weight = first_match[1] + second_match[1], first_match[2] + second_match[2]
    if second_match[0] > search.survey_above:
        asked = (1 << best_first) | (1 << best_second)
        for source in range(count):
            if (asked >> source) & 1:
                continue
            match = verdict(scratch, patch, sources, maps, source, x, y, best)
            pull, weight = pull + match[1], weight + match[2]
            if match[0] < first_match[0]:
                best_first, best_second, first_match, second_match = source, best_first, match, first_match
            elif match[0] < second_match[0]:
                best_second, second_match = source, match

    gap = expected - best[0]
    kinship = ONE / (ONE + gap * gap)  # a prior that was left behind has no more say
    hold = loyalty * belief * kinship
    step = clamp((pull + hold * gap) / (weight + hold + f32(0.02)), -MAX_STEP, MAX_STEP)
    cost = pair_cost(first_match[0], second_match[0])
    matched = clamp(ONE - f32(1.1) * first_match[0] - HALF * cost, ZERO, ONE) * (ONE - HALF * blankness)
    coarser = COARSER * prior[row, column, 1] * kinship
    field[row, column, DISPARITY] = clamp(best[0] + step, HORIZON, RANGE_SLACK * search.max_disparity)
    field[row, column, SLOPE_X], field[row, column, SLOPE_Y] = best[1], best[2]
    field[row, column, CONFIDENCE] = most(matched + (ONE - matched) * INHERITED * belief * kinship, coarser)
    field[row, column, WEIGHT] = weight + hold + f32(0.01)
    field[row, column, COST] = cost
    field[row, column, FIRST_VIEW], field[row, column, SECOND_VIEW] = f32(best_first), f32(best_second)

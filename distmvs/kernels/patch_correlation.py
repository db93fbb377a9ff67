"""Correlation of learned features over a slanted patch of 3 x 3 taps, and its gradient.

A plane is a pixel's disparity and that disparity's two slopes. Feature maps are flat, channels last, and the sources
lie end to end: `layout` [S, 3] holds each one's first texel, width and height. The grid is a band of `rows` rows from
`top`, once for each sample of the batch.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import uint64

from distmvs.kernels.device import Array
from distmvs.kernels.lanes import add, group_summer, loader, multiply, store
from distmvs.kernels.launch import Kernel, device_function
from distmvs.kernels.scalars import HALF, ONE, TWO, ZERO, clamp, f32, i32, most

TAPS, CENTRE = 9, 4
GROUPS = 4
# What a match holds after its groups' correlations.
AT_CENTRE, INSIDE, HIDDEN, HIDES = range(GROUPS, GROUPS + 4)
MATCH_SIZE = GROUPS + 4
SAME_SURFACE, OTHER_SURFACE = f32(0.5), f32(2)  # gaps in disparity

# Scratch starts with the reference's patch. Then come rows as wide as a vector, so that all taps are placed at once.
_LANES = 16
_DX, _DY, _TEXEL, _TOP_LEFT, _TOP_RIGHT, _BOTTOM_LEFT, _BOTTOM_RIGHT, _U, _V, _ROWS = range(0, 10 * _LANES, _LANES)
_group_sums, _sum = group_summer(GROUPS), group_summer(1)


@device_function
def _lay_out_taps(taps: Array, spacing: int) -> None:
    for tap in range(_LANES):
        taps[_DX + tap], taps[_DY + tap] = f32((tap % 3 - 1) * spacing), f32((tap // 3 - 1) * spacing)


@device_function
def _reference_texel(b: int, y: int, x: int, tap: int, spacing: int, attention: Array) -> tuple[int, float]:
    """A tap's texel in the reference and its attention, which is zero beyond the map."""
    height, width = attention.shape[1], attention.shape[2]
    tap_y, tap_x = y + (tap // 3 - 1) * spacing, x + (tap % 3 - 1) * spacing
    if 0 <= tap_y < height and 0 <= tap_x < width:
        return (b * height + tap_y) * width + tap_x, attention[b, y, x, tap]
    return 0, ZERO


@device_function
def _homogeneous(warp: Array, axis: int, x: int, y: int, plane: Array) -> tuple[float, float, float]:
    """One coordinate of the pixel's position in the source, and its change with x and y."""
    shift = warp[axis, 3]
    at_pixel = warp[axis, 0] * (f32(x) + HALF) + warp[axis, 1] * (f32(y) + HALF) + warp[axis, 2] + shift * plane[0]
    return at_pixel, warp[axis, 0] + shift * plane[1], warp[axis, 1] + shift * plane[2]


@device_function
def _interpolate(position: float, size: float) -> tuple[float, float, float]:
    """The first of two adjacent texels within the map, and their weights, with zero beyond the map."""
    held = clamp(position - HALF, -ONE, size)
    first = f32(i32(clamp(held, ZERO, size - TWO)))
    return first, most(ONE - abs(held - first), ZERO), most(ONE - abs(held - first - ONE), ZERO)


@device_function
def _place_taps(taps: Array, warp: Array, x: int, y: int, plane: Array, width: float, height: float) -> None:
    u, u_x, u_y = _homogeneous(warp, 0, x, y, plane)
    v, v_x, v_y = _homogeneous(warp, 1, x, y, plane)
    z, z_x, z_y = _homogeneous(warp, 2, x, y, plane)
    for tap in range(uint64(_LANES)):
        dx, dy = taps[uint64(_DX) + tap], taps[uint64(_DY) + tap]
        depth = z + z_x * dx + z_y * dy
        scale = ONE / depth
        tap_u = (u + u_x * dx + u_y * dy) * scale if depth > f32(1e-6) else -ONE
        tap_v = (v + v_x * dx + v_y * dy) * scale
        column, left, right = _interpolate(tap_u, width)
        row, top, bottom = _interpolate(tap_v, height)
        taps[uint64(_TEXEL) + tap] = row * width + column
        taps[uint64(_TOP_LEFT) + tap], taps[uint64(_TOP_RIGHT) + tap] = top * left, top * right
        taps[uint64(_BOTTOM_LEFT) + tap], taps[uint64(_BOTTOM_RIGHT) + tap] = bottom * left, bottom * right
        taps[uint64(_U) + tap], taps[uint64(_V) + tap] = tap_u, tap_v


@device_function
def _sample(load: Any, taps: Array, tap: int, sources: Array, first: int, width: int) -> Any:
    upper = first + i32(taps[_TEXEL + tap])
    value = multiply(load(sources, upper), taps[_TOP_LEFT + tap])
    value = add(value, multiply(load(sources, upper + 1), taps[_TOP_RIGHT + tap]))
    value = add(value, multiply(load(sources, upper + width), taps[_BOTTOM_LEFT + tap]))
    return add(value, multiply(load(sources, upper + width + 1), taps[_BOTTOM_RIGHT + tap]))


@device_function
def _row_of_taps(load: Any, patch: Array, taps: Array, tap: int, sources: Array, first: int, width: int) -> Any:
    """Written out, because a vector that is carried round a loop is taken apart on every turn."""
    left = multiply(_sample(load, taps, tap, sources, first, width), load(patch, tap))
    middle = multiply(_sample(load, taps, tap + 1, sources, first, width), load(patch, tap + 1))
    return add(add(left, middle), multiply(_sample(load, taps, tap + 2, sources, first, width), load(patch, tap + 2)))


@device_function
def _separation(gap: float) -> float:
    return clamp((gap - SAME_SURFACE) / (OTHER_SURFACE - SAME_SURFACE), ZERO, ONE)


@device_function
def _report_claim(taps: Array, claims: Array, width: int, height: int, disparity: float, match: Array) -> None:
    match[INSIDE] = match[HIDDEN] = match[HIDES] = ZERO
    u, v = taps[_U + CENTRE], taps[_V + CENTRE]
    if ZERO <= u < f32(width) and ZERO <= v < f32(height):
        claim = claims[uint64(i32(v) * width + i32(u))]
        gap, strength = claim[0] - disparity, claim[1]
        match[INSIDE], match[HIDDEN], match[HIDES] = ONE, strength * _separation(gap), strength * _separation(-gap)


def _named(body: Callable[..., None], name: str, scratch: int) -> Kernel:
    body.__name__ = name
    return Kernel(body, scratch)


@cache
def match_kernel(channels: int) -> Kernel:
    """Matches `planes` [B, rows, W, N, 3] in `views` [B, rows, W, K] to `out` [B, rows, W, N, K, MATCH_SIZE].

    `claims` [B, texels, 2] holds the disparity and the strength of the reference pixel that claims each source texel.
    """
    load = loader(channels)

    def body(
        row: int,
        x: int,
        scratch: Array,
        top: int,
        spacing: int,
        reference: Array,
        attention: Array,
        sources: Array,
        layout: Array,
        warps: Array,
        planes: Array,
        views: Array,
        claims: Array,
        out: Array,
    ) -> None:
        b, line, taps = row // planes.shape[1], row % planes.shape[1], scratch[(TAPS + 1) * channels :]
        y = top + line
        _lay_out_taps(taps, spacing)
        _lay_out_taps(taps[_ROWS:], spacing)
        for tap in range(TAPS):
            texel, weight = _reference_texel(b, y, x, tap, spacing, attention)
            store(scratch, tap, multiply(load(reference, texel), weight))
        store(scratch, TAPS, load(reference, _reference_texel(b, y, x, CENTRE, spacing, attention)[0]))
        for k in range(views.shape[3]):
            view = views[b, line, x, k]
            start, width, height = layout[view, 0], layout[view, 1], layout[view, 2]
            first = b * claims.shape[1] + start
            warp, count = warps[b, view], planes.shape[3]
            # Placing runs a candidate ahead of sampling, which hides its latency.
            for n in range(-1, count):
                if n + 1 < count:
                    ahead = taps[uint64((n + 1) % 2 * _ROWS) :]
                    _place_taps(ahead, warp, x, y, planes[b, line, x, uint64(n + 1)], f32(width), f32(height))
                if n >= 0:
                    placed, match = taps[uint64(n % 2 * _ROWS) :], out[b, line, x, uint64(n), k]
                    total = _row_of_taps(load, scratch, placed, 0, sources, first, width)
                    total = add(total, _row_of_taps(load, scratch, placed, 3, sources, first, width))
                    total = add(total, _row_of_taps(load, scratch, placed, 6, sources, first, width))
                    centre = multiply(_sample(load, placed, CENTRE, sources, first, width), load(scratch, TAPS))
                    store(match, 0, _group_sums(total))
                    match[AT_CENTRE] = _sum(centre)[0]
                    _report_claim(placed, claims[b, start:], width, height, planes[b, line, x, uint64(n), 0], match)

    return _named(body, f"patch_match_{channels}", (TAPS + 1) * channels + 2 * _ROWS)


@device_function
def _add_to(load: Any, array: Array, texel: int, lanes: Any) -> None:
    store(array, texel, add(load(array, texel), lanes))


@cache
def match_gradient_kernel(channels: int) -> Kernel:
    """Adds the gradients for `slopes`, those of the matches. Pixels add to shared texels, so the grid is (B, 1)."""
    load, load_groups = loader(channels), loader(GROUPS)

    def body(
        b: int,
        _: int,
        scratch: Array,
        top: int,
        spacing: int,
        reference: Array,
        attention: Array,
        sources: Array,
        layout: Array,
        warps: Array,
        planes: Array,
        views: Array,
        slopes: Array,
        to_reference: Array,
        to_attention: Array,
        to_sources: Array,
    ) -> None:
        # A tap's weighted features, and then their gradient.
        patch, to_patch, taps = scratch, scratch[TAPS * channels :], scratch[2 * TAPS * channels :]
        _lay_out_taps(taps, spacing)
        texels = len(sources) // (channels * len(planes))
        for pixel in range(planes.shape[1] * planes.shape[2]):
            line, x = pixel // planes.shape[2], pixel % planes.shape[2]
            y = top + line
            own_texel = _reference_texel(b, y, x, CENTRE, spacing, attention)[0]
            own = load(reference, own_texel)
            for tap in range(TAPS):
                texel, weight = _reference_texel(b, y, x, tap, spacing, attention)
                store(patch, tap, multiply(load(reference, texel), weight))
                store(to_patch, tap, multiply(own, ZERO))
            for k in range(views.shape[3]):
                view = views[b, line, x, k]
                first, width, height = b * texels + layout[view, 0], layout[view, 1], layout[view, 2]
                for n in range(planes.shape[3]):
                    _place_taps(taps, warps[b, view], x, y, planes[b, line, x, n], f32(width), f32(height))
                    slope = slopes[b, line, x, n, k]
                    for tap in range(TAPS):
                        sample = _sample(load, taps, tap, sources, first, width)
                        _add_to(load, to_patch, tap, multiply(sample, load_groups(slope, 0)))
                        share = multiply(load(patch, tap), load_groups(slope, 0))
                        if tap == CENTRE:
                            _add_to(load, to_reference, own_texel, multiply(sample, slope[AT_CENTRE]))
                            share = add(share, multiply(own, slope[AT_CENTRE]))
                        upper = first + i32(taps[_TEXEL + tap])
                        _add_to(load, to_sources, upper, multiply(share, taps[_TOP_LEFT + tap]))
                        _add_to(load, to_sources, upper + 1, multiply(share, taps[_TOP_RIGHT + tap]))
                        _add_to(load, to_sources, upper + width, multiply(share, taps[_BOTTOM_LEFT + tap]))
                        _add_to(load, to_sources, upper + width + 1, multiply(share, taps[_BOTTOM_RIGHT + tap]))
            for tap in range(TAPS):
                texel, weight = _reference_texel(b, y, x, tap, spacing, attention)
                _add_to(load, to_reference, texel, multiply(load(to_patch, tap), weight))
                if weight != ZERO:
                    to_attention[b, y, x, tap] = _sum(multiply(load(to_patch, tap), load(reference, texel)))[0]

    return _named(body, f"patch_match_gradient_{channels}", 2 * TAPS * channels + _ROWS)

"""The time and bytes that a plan will take."""

from dataclasses import dataclass

from distmvs.planning.task import Plan

# Per megapixel of reference views, from the start of a run to its fused points.
CORE_SECONDS = {"photometric": 3.5}
OTHER_MODEL_CORE_SECONDS = 12.0
START_UP_SECONDS = 5.0
TILE_BYTES_PER_PIXEL = 6.0
FIRST_MAP_BYTES_PER_PIXEL = TILE_BYTES_PER_PIXEL / 4  # first maps have about half the width
POINT_BYTES_PER_PIXEL = 4.0  # about one pixel in four becomes a point


@dataclass(frozen=True)
class Estimate:
    megapixels: float
    core_seconds: float
    cores: int
    seconds: float  # on that many CPU cores
    tile_bytes: int
    point_bytes: int
    intermediate_bytes: int  # which `clean` frees
    total_bytes: int


def estimate(plan: Plan, max_size: int, cores: int) -> Estimate:
    pixels = core_seconds = 0.0
    for task in plan.tasks:
        camera = plan.views[task.name].camera.limited_to(max_size)
        pixels += camera.width * camera.height
        core_seconds += camera.width * camera.height / 1e6 * CORE_SECONDS.get(task.model, OTHER_MODEL_CORE_SECONDS)
    tiles, points = round(pixels * TILE_BYTES_PER_PIXEL), round(pixels * POINT_BYTES_PER_PIXEL)
    intermediates = round(pixels * FIRST_MAP_BYTES_PER_PIXEL) + points  # each view's points, before they are binned
    seconds = START_UP_SECONDS + core_seconds / cores
    return Estimate(
        pixels / 1e6, core_seconds, cores, seconds, tiles, points, intermediates, tiles + points + intermediates
    )

"""The time and bytes that a plan will take."""

from collections.abc import Mapping
from dataclasses import dataclass

# Per megapixel of reference views, from the start of a run to its fused points.
CORE_SECONDS = {"photometric": 3.5}
OTHER_MODEL_CORE_SECONDS = 12.0
POSE_CORE_SECONDS = 8.0  # per photo that has no pose yet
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


def estimate(pixels_by_model: Mapping[str, int], cores: int, photos_to_pose: int = 0) -> Estimate:
    pixels = sum(pixels_by_model.values())
    core_seconds = photos_to_pose * POSE_CORE_SECONDS + sum(
        count / 1e6 * CORE_SECONDS.get(model, OTHER_MODEL_CORE_SECONDS) for model, count in pixels_by_model.items()
    )
    tiles, points = round(pixels * TILE_BYTES_PER_PIXEL), round(pixels * POINT_BYTES_PER_PIXEL)
    intermediates = round(pixels * FIRST_MAP_BYTES_PER_PIXEL) + points  # each view's points, before they are binned
    seconds = START_UP_SECONDS + core_seconds / cores
    return Estimate(
        pixels / 1e6, core_seconds, cores, seconds, tiles, points, intermediates, tiles + points + intermediates
    )

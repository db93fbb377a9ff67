"""The time and bytes that a plan will take."""

from collections.abc import Mapping
from dataclasses import dataclass

# Per megapixel of reference views, from the start of a run to its fused points.
CORE_SECONDS = {"photometric": 3.0, "patchmatch-rl": 8.0}
OTHER_MODEL_CORE_SECONDS = 4.5
POSE_CORE_SECONDS = 5.0  # per photo that has no pose yet
START_UP_SECONDS = 2.5
TILE_BYTES_PER_PIXEL = 6.0
FIRST_MAP_SHARE = 0.25  # of a tile's pixels, since first maps have about half the width
POINTS_PER_PIXEL = 0.25
BYTES_PER_POINT = 28.0
BYTES_PER_UNBINNED_POINT = 35.0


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
    tiles, points = round(pixels * TILE_BYTES_PER_PIXEL), round(pixels * POINTS_PER_PIXEL * BYTES_PER_POINT)
    intermediates = round(tiles * FIRST_MAP_SHARE + pixels * POINTS_PER_PIXEL * BYTES_PER_UNBINNED_POINT)
    seconds = START_UP_SECONDS + core_seconds / cores
    return Estimate(
        pixels / 1e6, core_seconds, cores, seconds, tiles, points, intermediates, tiles + points + intermediates
    )

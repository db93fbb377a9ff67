"""Recognises a cloud that is empty, or holds only chance agreements, and names the likely cause."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from distmvs.config import Config
from distmvs.errors import DistmvsError
from distmvs.fusion.records import MapReader
from distmvs.geometry import DepthRange, Window

_CHANCE = 0.002  # the share of pixels with depth that become points by luck
_SMALL_STEP = 0.02  # of the range of inverse depth
_SMOOTH_SHARE = 0.12  # of the steps between pixels; noise has 0.04, and surfaces have most

_FILTERS = {
    "pixels": "pixels",
    "with_depth": "with a depth",
    "confident": "confident enough",
    "agreed": "agreed by other views",
    "owned": "owned",
    "kept": "kept",
}


def smoothness(found: MapReader, depth_range: DepthRange) -> dict[str, int]:
    """In the middle of a map: how many pixels and the next both have a depth, and how many have nearly the same.

    Small or narrow-baseline views agree by luck so often that only this tells noise from a surface.
    """
    camera = found.camera
    middle = Window(camera.width // 2, camera.height // 2, 0, 0).grown(64).intersection(camera.window)
    depth = found.read(middle).depth
    left, right = depth[:, :-1], depth[:, 1:]
    pairs = (left > 0) & (right > 0)
    close = np.abs(1 / left[pairs] - 1 / right[pairs]) < _SMALL_STEP * (1 / depth_range.near - 1 / depth_range.far)
    return {"pairs": len(close), "smooth_pairs": int(close.sum())}


def totals(records: Iterable[dict[str, Any]]) -> Counter[str]:
    """The survivors and the smoothness of checked views, summed."""
    total: Counter[str] = Counter()
    for record in records:
        total.update(record["survivors"] | record["smoothness"])
    return total


def lacks_agreement(survivors: Counter[str]) -> bool:
    return survivors["owned"] <= _CHANCE * survivors["with_depth"] or _is_noise(survivors)


def _is_noise(survivors: Counter[str]) -> bool:
    return survivors["smooth_pairs"] < _SMOOTH_SHARE * survivors["pairs"]


def explain_empty(subject: object, survivors: Counter[str], config: Config, opening: str = "") -> DistmvsError | None:
    """None if there is a cloud."""
    if survivors["kept"] and not lacks_agreement(survivors):
        return None
    counts = ", ".join(f"{survivors[name]:,} {label}" for name, label in _FILTERS.items())
    cause, remedy = _likely_cause(survivors, config)
    opening = opening or ("the cloud is as good as empty" if survivors["kept"] else "the cloud is empty")
    return DistmvsError(subject, f"{opening} ({counts}). Most likely {cause}", remedy)


def _likely_cause(survivors: Counter[str], config: Config) -> tuple[str, str]:
    fusion, defaults = config.fusion, Config().fusion
    geometry = "Check that the poses are world-to-camera and belong to these photos, and any depth range that you gave"
    if not survivors["pixels"]:
        return "no view has a neighbour to be checked against", "Add photos that overlap from different places"
    if not survivors["with_depth"]:
        return "the photos are blank or masked out, or do not match", f"Check the masks. {geometry}"
    if _is_noise(survivors):
        return "the depth maps are noise, from wrong weights or a faulty device", "Try --model photometric"
    if survivors["confident"] <= 10 * _CHANCE * survivors["with_depth"]:
        if fusion.min_confidence > defaults.min_confidence:
            return f"fusion.min_confidence={fusion.min_confidence} is too high", "Lower it"
        return "the photos do not match under these poses and depth ranges", geometry
    if lacks_agreement(survivors):
        if fusion.min_views > defaults.min_views:
            return f"fusion.min_views={fusion.min_views} asks for more views than overlap", "Lower it"
        if fusion.max_disparity_error < defaults.max_disparity_error:
            return f"fusion.max_disparity_error={fusion.max_disparity_error} is too tight", "Raise it"
        return "the depth maps contradict each other, from wrong poses, depth ranges or weights", geometry
    return "the box or polygon misses the scene", "Check its coordinates and their CRS"

"""Recognises a cloud that is empty, or holds only chance agreements, and names the likely cause."""

from collections import Counter
from collections.abc import Iterable

from distmvs.config import Config
from distmvs.errors import DistmvsError

_CHANCE = 0.002  # the share of pixels with depth that become points by luck

_FILTERS = {
    "pixels": "pixels",
    "with_depth": "with a depth",
    "confident": "confident enough",
    "agreed": "agreed by other views",
    "owned": "owned",
    "kept": "kept",
}


def total_survivors(by_view: Iterable[dict[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for survivors in by_view:
        total.update(survivors)
    return total


def lacks_agreement(survivors: Counter[str]) -> bool:
    return survivors["owned"] <= _CHANCE * survivors["with_depth"]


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
    if survivors["confident"] <= 10 * _CHANCE * survivors["with_depth"]:
        if fusion.min_confidence > defaults.min_confidence:
            return f"fusion.min_confidence={fusion.min_confidence} is too high", "Lower it"
        return "the photos do not match under these poses and depth ranges", geometry
    if lacks_agreement(survivors):
        if fusion.min_views > defaults.min_views:
            return f"fusion.min_views={fusion.min_views} asks for more views than overlap", "Lower it"
        if fusion.max_disparity_error < defaults.max_disparity_error:
            return f"fusion.max_disparity_error={fusion.max_disparity_error} is too tight", "Raise it"
        return "the depth maps are noise, from wrong poses, depth ranges or weights", geometry
    return "the box or polygon misses the scene", "Check its coordinates and their CRS"

"""Chooses each view's model from its own geometry. docs/benchmarks.md has the measurements behind the rule."""

from distmvs.config import Config
from distmvs.geometry import DepthRange
from distmvs.planning.sources import Choice

SPARSE_SOURCES = 2
WIDE_ANGLE = 20.0  # degrees
WIDE_RANGE = 8.0  # far over near


def choose_model(config: Config, depth_range: DepthRange, choice: Choice) -> tuple[str, str]:
    """The model's name, and the reason for it."""
    if config.model != "auto":
        return config.model, "chosen in the settings"
    count, span = len(choice.sources), depth_range.far / depth_range.near
    if count <= SPARSE_SOURCES and choice.angle >= WIDE_ANGLE:
        return "patchmatch-rl", f"few sources ({count}) at a wide angle ({choice.angle:.0f}°)"
    if span >= WIDE_RANGE:
        return "rmvsnet", f"a wide depth range (far is {span:.0f} times near)"
    if count == 1:
        return "rmvsnet", "a single source, so context has to settle what a second one would"
    return "photometric", f"{count} sources and a moderate depth range, where it is as good and quicker"

"""Chooses each view's model."""

from distmvs.config import Config
from distmvs.geometry import DepthRange
from distmvs.planning.sources import Choice


def choose_model(config: Config, depth_range: DepthRange, choice: Choice) -> tuple[str, str]:
    """The model's name, and the reason for it."""
    if config.model != "auto":
        return config.model, "chosen in the settings"
    return "photometric", "the default"

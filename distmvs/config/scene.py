"""Settings for reading a scene."""

from distmvs.config.section import Section


class SceneConfig(Section):
    strict: bool = False
    """Fail on a missing or unreadable photo, instead of leaving its view out."""

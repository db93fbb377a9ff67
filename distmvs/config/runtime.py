"""Settings for where and how the work runs. None of them changes the result."""

from pydantic import Field

from distmvs.config.section import Section


class RuntimeConfig(Section):
    address: str | None = None
    """The Ray cluster to join. Without one, a private Ray starts on this machine."""

    cache_mb: int = Field(400, ge=0)
    """Each actor's budget for photos and their features."""

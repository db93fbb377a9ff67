"""Settings for where and how the work runs. None of them changes the result."""

import math
from typing import Self

from pydantic import Field, field_validator, model_validator

from distmvs.config.section import Section


class RuntimeConfig(Section):
    address: str | None = None
    """The Ray cluster to join. Without one, a private Ray starts on this machine."""

    in_process: bool = False
    """Run every step on threads of this process, without Ray."""

    min_actors: int = Field(1, ge=1)
    """The pool asks for at least this many actors while it has work."""

    max_actors: int | None = Field(None, ge=1)
    """The most actors for depth, and the most for fusion where those are separate. Without it, as the work needs."""

    cpus_per_actor: int | None = Field(None, ge=1)
    """Threads of each CPU actor. Without it, a node's cores are split evenly among actors of at most 4."""

    gpus_per_actor: float | None = Field(None, ge=0, le=1)
    """1, a fraction, or 0 for none. Without it, 1 if the cluster has a GPU when the run starts."""

    cache_mb: int = Field(500, ge=0)
    """The most memory that each actor spends on photos, their features and depth maps."""

    scratch_mb: int = Field(4000, ge=0)
    """Each actor's local disk for what it has fetched from object storage, and as much again for large photos."""

    attempts: int = Field(3, ge=1)
    """A view that fails this often, with an actor to itself, is left out."""

    hang_seconds: float = Field(300, gt=0)
    """A step goes to another actor after this long, or after ten times the slowest of its stage if that is longer."""

    wait_seconds: float = Field(900, gt=0)
    """How long to wait for a first actor, while the cluster has no room for one, before giving up."""

    give_up_after: int = Field(32, ge=0)
    """Stop once this many views are fused and none has given points. 0 never stops."""

    cell_size: float | None = Field(None, gt=0)
    """The side of the cubes that points are filed by, a power of two. Without it, about one photo's footprint."""

    report: bool = True
    """Write `report.html` at the end."""

    verify: bool = False
    """Read every stored object back before reusing it, not only those whose size or date has changed."""

    @field_validator("cell_size")
    @classmethod
    def _is_power_of_two(cls, size: float | None) -> float | None:
        if size is not None and math.frexp(size)[0] != 0.5:
            raise ValueError("must be a power of two, like 0.5 or 64")
        return size

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_actors is not None and self.max_actors < self.min_actors:
            raise ValueError("max_actors is below min_actors")
        if self.in_process and self.address:
            raise ValueError("in_process cannot be combined with an address")
        return self

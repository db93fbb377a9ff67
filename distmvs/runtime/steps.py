"""What the driver asks of a worker, and what it hears back. Each step publishes the one object at its `path`."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from distmvs.geometry import DepthRange
    from distmvs.planning.output import Output
    from distmvs.scene.scene import View
    from distmvs.store.owned import Piece


class Stage(StrEnum):
    ESTIMATE = "estimate"
    REFINE = "refine"
    CHECK = "check"
    REDUCE = "reduce"


DEPTH_STAGES = (Stage.ESTIMATE, Stage.REFINE)

LARGE_PIXELS = 30_000_000  # such a view has a worker to itself, and its photos wait on the scratch disk


class MapRef(NamedTuple):
    path: str
    pixels: int


@dataclass(frozen=True)
class Estimate:
    path: str
    view: View
    sources: tuple[View, ...]
    depth_range: DepthRange
    model: str


@dataclass(frozen=True)
class Refine:
    path: str
    view: View
    sources: tuple[View, ...]
    depth_range: DepthRange
    first: str
    source_firsts: tuple[str | None, ...]


@dataclass(frozen=True)
class Check:
    path: str
    view: View
    own: MapRef
    neighbours: tuple[tuple[MapRef, bool], ...]  # with whether each checks against this view in turn
    depth_range: DepthRange
    output: Output
    cell_size: float


@dataclass(frozen=True)
class Reduce:
    path: str
    pieces: tuple[tuple[str, Piece], ...]  # each with the path of its object


@dataclass(frozen=True)
class Inspect:
    """Publishes nothing: it verifies an object that no manifest vouches for, and returns its record."""

    path: str


Step = Estimate | Refine | Check | Reduce | Inspect


class WorkerCrash(Exception):
    """An unforeseen exception in a step, as text, since the driver may lack the library that raised it."""


@dataclass(frozen=True)
class Outcome:
    size: int = 0  # of the object, in bytes
    record: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0  # not counting the wait for a turn to compute
    peak_memory: int = 0  # of the worker's process so far, in bytes
    error: Exception | None = None  # a DistmvsError, a MemoryError or a WorkerCrash

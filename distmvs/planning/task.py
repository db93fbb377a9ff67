"""The unit of work, and the plan that lists them."""

from dataclasses import dataclass, field

from distmvs.geometry import DepthRange
from distmvs.planning.output import Output
from distmvs.scene.scene import View


@dataclass(frozen=True, slots=True)
class ViewTask:
    name: str
    sources: tuple[str, ...]  # photos to match against, best first
    neighbours: tuple[str, ...]  # depth maps to check against in fusion; each has a task of its own
    depth_range: DepthRange
    model: str
    reason: str  # why that model


@dataclass(frozen=True, eq=False)
class Plan:
    views: dict[str, View]  # every view that a task names
    tasks: tuple[ViewTask, ...]  # in work order: views that share photos follow each other
    point_spacing: float  # a typical pixel's footprint in world units; only sizes the cells of a first run
    left_out: dict[str, str] = field(default_factory=dict)  # views without a task, with the reason
    notes: tuple[str, ...] = ()
    crs: str | None = None  # of the points
    output: Output = field(default_factory=Output)

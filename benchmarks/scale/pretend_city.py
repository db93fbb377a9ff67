"""A plan of any size without photos, and outcomes for its steps without any work."""

import math
from itertools import product

import numpy as np

from distmvs.config import Config
from distmvs.geometry import Camera, DepthRange
from distmvs.location import Location
from distmvs.planning.order import in_work_order
from distmvs.planning.task import Plan, ViewTask
from distmvs.runtime.graph import WorkGraph
from distmvs.runtime.recipes import Recipes
from distmvs.runtime.steps import Check, Outcome, Reduce
from distmvs.scene.scene import View
from distmvs.store.stock import Stock

WIDTH, HEIGHT, FOCAL, ALTITUDE = 3200, 2400, 2560.0, 100.0
ALONG, ACROSS = 20.0, 40.0  # metres: 79% forward and 68% side overlap
CELL_SIZE = 32.0
POINTS_PER_VIEW = 1_900_000  # a quarter of its pixels

_AROUND = [(0, 1), (0, -1), (1, 0), (-1, 0), (0, 2), (0, -2), (1, 1), (-1, -1), (1, -1), (-1, 1)]  # nearest first
_DOWN = np.diag([1.0, -1.0, -1.0])


def survey_graph(views, config=None):
    """The real graph of a square survey of strips, with nothing stored yet."""
    config = config or Config()
    strips = max(round(math.sqrt(views * ALONG / ACROSS)), 1)
    names = {divmod(index, math.ceil(views / strips)): f"{index:06d}.jpg" for index in range(views)}
    placed, tasks = {}, []
    for (strip, step), name in names.items():
        centre = np.array([strip * ACROSS, step * ALONG, ALTITUDE + 10])
        camera = Camera(WIDTH, HEIGHT, FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2, _DOWN, -_DOWN @ centre)
        placed[name] = View(name, camera, Location("s3://bucket/scene", name), "8000000:etag")
        near = tuple(names[at] for across, along in _AROUND if (at := (strip + across, step + along)) in names)
        tasks.append(ViewTask(name, near[: config.plan.sources], near, DepthRange(70, 115), "photometric", ""))
    plan = Plan(placed, in_work_order(tasks), ALTITUDE / FOCAL)
    return WorkGraph(Recipes(plan, config, CELL_SIZE), Stock(Location.of("memory://pretend")))


def pretend(step):
    """A view owns the points of the cells below its middle."""
    if isinstance(step, Reduce):
        return Outcome(1, {"points": sum(piece.points for _, piece in step.pieces)})
    if not isinstance(step, Check):
        return Outcome(1)
    x, y, _ = step.view.camera.centre
    spans = [range(int((at - 24) // CELL_SIZE), int((at + 24) // CELL_SIZE) + 1) for at in (x, y)]
    cells = list(product(*spans, [0]))
    pieces = [[cell, 0, POINTS_PER_VIEW // len(cells), step.path[-20:-4]] for cell in cells]
    return Outcome(1, {"survivors": {}, "smoothness": {}, "pieces": pieces})


class Idle:
    """Stands in for the Worker class."""

    def __init__(self, out, config, shape):
        pass

    def run(self, step, frugal):
        return pretend(step)

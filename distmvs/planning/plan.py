"""Makes the plan: one task per reference view."""

import numpy as np

from distmvs.config import Config
from distmvs.errors import InputError
from distmvs.models.registry import model_settings
from distmvs.planning.depth_range import depth_range_of
from distmvs.planning.order import in_work_order
from distmvs.planning.output import Output
from distmvs.planning.routing import choose_model
from distmvs.planning.sources import Covisibility, choose_sources
from distmvs.planning.task import Plan, ViewTask
from distmvs.scene.scene import Scene


def make_plan(scene: Scene, config: Config, map_batches: object = None) -> Plan:
    for model in {*config.models, config.model} - {"auto"}:
        model_settings(config, model)
    covisibility = Covisibility(scene)
    names = [view.name for view in scene.views]
    choices = {index: choose_sources(index, covisibility, config.plan) for index in range(len(names))}
    choices = {index: choice for index, choice in choices.items() if choice.sources}
    if not choices:
        raise InputError(scene.source, "no two views overlap", "Check the poses, or add photos between them")
    tasks, footprints = [], []
    for index, choice in choices.items():
        camera = scene.views[index].camera.limited_to(config.max_size)
        depths = camera.project(scene.points.xyz[covisibility.points_of(index)])[1]
        footprints.append(np.median(depths[depths > 0]) / camera.focal)
        limits = depth_range_of(depths)
        sources = tuple(names[other] for other in choice.sources)
        neighbours = tuple(names[other] for other in choice.neighbours if other in choices)
        tasks.append(ViewTask(names[index], sources, neighbours, limits, *choose_model(config, limits, choice)))
    left_out = {name: "it overlaps no other view" for index, name in enumerate(names) if index not in choices}
    output = Output(scene.georeference)
    views = {view.name: view for view in scene.views}
    spacing = float(np.median(footprints))
    return Plan(views, in_work_order(tasks), spacing, scene.left_out | left_out, scene.notes, output.crs, output)

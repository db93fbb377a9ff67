"""Recognises the program that left a folder or file, and reads its project as a Scene."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.assembly import assemble
from distmvs.scene.formats import colmap
from distmvs.scene.georeference import with_chosen_crs
from distmvs.scene.listing import Folder, look_into
from distmvs.scene.project import Project
from distmvs.scene.scene import Scene

Source = str | os.PathLike[str] | Location
Reader = Callable[[Location, SceneConfig], Project]

# In the order of preference, where a folder holds several programs' files.
_FORMATS: list[tuple[Callable[[Folder], Location | None], Reader]] = [
    (colmap.find, colmap.read),
    (colmap.find_nested, colmap.read),
]


def read_scene(source: Source, config: SceneConfig | None = None, workspace: Location | None = None) -> Scene:
    """The project in a folder or file, at a path or any fsspec URL."""
    config = config or SceneConfig()
    location = Location.of(source)
    folder = look_into(location)
    for find, read in _FORMATS:
        if found := find(folder):
            with np.errstate(all="ignore"):
                scene = assemble(read(found, config), config)
            return replace(scene, georeference=with_chosen_crs(scene.georeference, config.crs)) if config.crs else scene
    raise InputError(location, "holds no project", "Give the folder that has images/ and sparse/")

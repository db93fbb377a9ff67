"""Scenes with a true depth map for each photo: synthetic ones, DTU and BlendedMVS."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from distmvs.config import Config
from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.planning.plan import make_plan
from distmvs.scene.loading import load_photo, same_shape
from distmvs.scene.reading import read_scene
from distmvs.scene.scene import View
from distmvs.training.views import Item, TrainingView

# The scans that MVSNet evaluates on, which are never trained on.
DTU_TEST_SCANS = {1, 4, 9, 10, 11, 12, 13, 15, 23, 24, 29, 32, 33, 34, 48, 49, 62, 75, 77, 110, 114, 118}
_DTU_LIGHTS = 7
_DTU_RAW_CROP = (slice(44, 556), slice(80, 720))  # of a raw depth map at half size: what the training photos show


def synthetic_items(folder: Path) -> dict[str, Item]:
    """What `distmvs synth` wrote."""
    config = Config(model="photometric", scene=SceneConfig(check_poses=False))
    plan = make_plan(read_scene(folder, config.scene), config)
    return {
        task.name: _item(plan.views[task.name], folder / "truth" / f"{Path(task.name).stem}.pfm", task.sources)
        for task in plan.tasks
    }


def blended_items(scenes: list[Path]) -> dict[str, Item]:
    items = {}
    for folder in scenes:
        scene = read_scene(folder / "cams")
        for view in scene.views:
            depth = folder / "rendered_depth_maps" / f"{Path(view.name).stem}.pfm"
            neighbours = tuple(f"{folder}/{name}" for name in scene.hints[view.name].sources)
            items[f"{folder}/{view.name}"] = _item(view, depth, neighbours)
    return items


def dtu_items(root: Path) -> dict[str, Item]:
    """MVSNet's training set. Each lighting of a scan is a scene of its own."""
    items = {}
    for folder in sorted(root.glob("Rectified/scan*_train")):
        scan = folder.name.removesuffix("_train")
        if scan in {f"scan{number}" for number in DTU_TEST_SCANS}:
            continue
        scene = read_scene(root / "Cameras", SceneConfig(images=str(folder)))
        for view, light in ((view, light) for view in scene.views for light in range(_DTU_LIGHTS)):
            photo, *others = (
                folder / re.sub(r"_3(?=_r5000)", f"_{light}", name)
                for name in (view.name, *scene.hints[view.name].sources)
            )
            name = f"depth_map_{int(view.name.split('_')[1]) - 1:04}.pfm"
            raw = root / "Depths_raw" / scan / name
            depth = raw if raw.exists() else root / "Depths" / folder.name / name
            if photo.exists():
                items[str(photo)] = _item(replace(view, photo=Location.of(photo)), depth, tuple(map(str, others)))
    return items


def _item(view: View, depth: Path, neighbours: tuple[str, ...]) -> Item:
    if not depth.exists():
        raise InputError(depth, f"is missing, and is the true depth of {view.name}", "Unpack the whole data set")
    return Item(partial(_read, view, depth), neighbours, view.camera.width * view.camera.height)


def _read(view: View, depth_file: Path) -> TrainingView:
    photo, depth = load_photo(view, 0), _read_depth(depth_file)
    size = photo.camera.width, photo.camera.height
    if not same_shape(depth.shape[::-1], size):
        raise InputError(depth_file, "does not have the shape of its photo", "Let it cover the whole photo")
    if depth.shape[::-1] != size:
        nearest, smooth = (
            cv2.resize(depth, size, interpolation=how) for how in (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR)
        )
        depth = np.where(np.abs(smooth - nearest) < 0.005 * nearest, smooth, nearest)
    return TrainingView(photo.rgb, depth if photo.valid is None else depth * photo.valid, photo.camera)


def _read_depth(file: Path) -> np.ndarray:
    """With 0 where it is unknown, or where DTU's mask beside it is black."""
    mask = file.with_name(file.name.replace("depth_map_", "depth_visual_")).with_suffix(".png")
    try:
        depth = np.array(Image.open(file), np.float32)
        if file.name.startswith("depth_map_") and mask.exists():
            depth *= np.array(Image.open(mask).convert("L").resize(depth.shape[::-1], Image.Resampling.NEAREST)) > 10
    except (OSError, ValueError) as error:
        raise InputError(file, "is not a whole PFM of one channel, or its mask is damaged", "Copy it again") from error
    if file.parent.parent.name == "Depths_raw":
        depth = depth[::2, ::2][_DTU_RAW_CROP]
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0))

"""Recognises training data by its layout, and sets a part aside for validation."""

import sys
from pathlib import Path

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.store import layout
from distmvs.training import datasets, pool
from distmvs.training.batches import Part
from distmvs.training.config import TrainConfig
from distmvs.training.own_run import run_items
from distmvs.training.views import Item, TrainingSet, ViewSet

MAX_HELD_OUT = 48
MAX_DEFAULT_GROUPS = 1000
_LAYOUTS = "Give a pool, a folder from distmvs synth, DTU's training set, BlendedMVS or a finished run"


def open_data(source: str) -> TrainingSet:
    location = Location.of(source)
    if location.is_local and any(Path(location.path).glob(pool.PATTERN)):
        return pool.Pool(Path(location.path))
    data = ViewSet(_items(location))
    if not len(data):
        raise InputError(location, "holds no view that has both a depth map and a neighbour", _LAYOUTS)
    return data


def _items(location: Location) -> dict[str, Item]:
    if (location / layout.MARKER).exists():
        return run_items(location)
    if not location.is_local:
        raise InputError(location, "is no finished run, and only those are read from a URL", "Copy it to a local disk")
    folder = Path(location.path)
    if (folder / "truth" / "cameras.json").exists():
        return datasets.synthetic_items(folder)
    if (folder / "Rectified").is_dir():
        return datasets.dtu_items(folder)
    if found := sorted([*folder.glob("rendered_depth_maps"), *folder.glob("*/rendered_depth_maps")]):
        return datasets.blended_items([maps.parent for maps in found])
    raise InputError(location, "is not training data" if folder.exists() else "does not exist", _LAYOUTS)


def split_data(config: TrainConfig) -> tuple[list[Part], Part]:
    """What to train on, and what to validate on."""
    shares = config.shares or (1.0,) * len(config.data)
    if len(shares) != len(config.data) or min(shares) <= 0:
        raise InputError("shares", "does not hold one positive number for each --data", "Write it like shares=[3,1]")
    sets = [open_data(source) for source in config.data]
    parts = [Part(data, range(len(data)), share) for data, share in zip(sets, shares, strict=True)]
    if config.validation:
        separate = open_data(config.validation)
        return parts, Part(separate, range(len(separate)))
    first = sets[0]
    if len(first) < 2:
        raise InputError(config.data[0], "is too small to set a part aside", "Add to it, or set validation")
    held_out = min(max(len(first) // 10, 1), MAX_HELD_OUT)
    return [Part(first, range(held_out, len(first)), shares[0]), *parts[1:]], Part(first, range(held_out))


def with_default_pool(config: TrainConfig, out: Location) -> TrainConfig:
    """Render a pool in the output folder, of a size that suits the training's length."""
    if not out.is_local:
        raise InputError(out, "is not a local folder, so no pool can be rendered in it", "Name the data with --data")
    folder, groups = Path(out.path) / "pool", min(max(config.steps // 2, 4), MAX_DEFAULT_GROUPS)
    print(f"No --data: rendering {groups} synthetic scenes in {folder}", file=sys.stderr)
    pool.write_pool(folder, groups)
    return config.model_copy(update={"data": (str(folder),)})

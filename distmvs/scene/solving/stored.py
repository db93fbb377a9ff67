"""Solved poses in a run's folder: a COLMAP model and a record, named by the photos that made them."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash
from pydantic import BaseModel, TypeAdapter

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene import lens_models
from distmvs.scene.formats import colmap
from distmvs.scene.formats.files import read_json
from distmvs.scene.georeference import Georeference
from distmvs.scene.project import Project
from distmvs.scene.scene import Lens
from distmvs.scene.solving.photo_set import PhotoSet, find_photo_set

VERSION = 1  # of the stored form and of the method
RECORD = "poses.json"


class _Record(BaseModel):
    """Published after the model's files, so that it stands for them all."""

    format: int
    checksums: dict[str, str]  # by file name
    georeference: Georeference | None
    left_out: dict[str, str]
    notes: list[str]


def solved_project(location: Location, config: SceneConfig, workspace: Location | None) -> Project:
    photo_set = find_photo_set(location, config, workspace)
    with tempfile.TemporaryDirectory(prefix="distmvs-poses-") as scratch:
        home = (workspace or Location.of(scratch)) / _fingerprint(photo_set)
        record = _stored_record(home) or _solve_into(home, photo_set, Path(scratch))
        project = colmap.read(home, config)
    # The model is of reduced copies.
    shots = [
        replace(shot, lens=partial(lens_models.resized, shot.lens))
        for shot in project.shots
        if isinstance(shot.lens, Lens)
    ]
    notes = [*record.notes, *([f"The poses are kept in {home}"] if workspace else [])]
    left_out = photo_set.left_out | record.left_out
    return Project(location, shots, [photo_set.folder], project.points, left_out, notes, record.georeference)


def _fingerprint(photo_set: PhotoSet) -> str:
    stamps = [(file.name, file.stamp) for file in (*photo_set.photos, *photo_set.masks.values())]
    return xxhash.xxh3_64_hexdigest(json.dumps([VERSION, stamps]).encode())


def _stored_record(home: Location) -> _Record | None:
    """None where the poses are absent or damaged."""
    try:
        record = read_json(home / RECORD, TypeAdapter(_Record))
        found = {f"{part}.bin": _checksum((home / f"{part}.bin").read_bytes()) for part in colmap.PARTS}
    except (InputError, FileNotFoundError):
        return None
    return record if found == record.checksums else None


def _solve_into(home: Location, photo_set: PhotoSet, scratch: Path) -> _Record:
    from distmvs.scene.solving.mapping import solve

    solution = solve(photo_set, scratch)
    checksums = {}
    for name in (f"{part}.bin" for part in colmap.PARTS):
        data = (solution.model / name).read_bytes()
        (home / name).publish(data)
        checksums[name] = _checksum(data)
    record = _Record(
        format=VERSION,
        checksums=checksums,
        georeference=solution.georeference,
        left_out=solution.left_out,
        notes=solution.notes,
    )
    (home / RECORD).publish(record.model_dump_json(indent=2).encode())
    return record


def _checksum(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)

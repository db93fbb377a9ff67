"""The photos in a folder without a project."""

import posixpath
from dataclasses import dataclass

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.assembly import header_or_problem
from distmvs.scene.decoding import Header
from distmvs.scene.limits import MAX_SOLVED_PHOTOS
from distmvs.scene.listing import File, for_each, list_files, look_into, parent_of
from distmvs.scene.photo_files import find_masks, is_image, is_mask
from distmvs.scene.project import by_reason

_PROJECT_FILES = ("points3D.bin", "points3D.txt", "transforms.json", "reconstruction.json", "pair.txt", "cameras.xml")


@dataclass(frozen=True)
class PhotoSet:
    folder: Location
    photos: list[File]  # the readable ones, by name
    headers: list[Header]
    masks: dict[str, File]  # by photo name
    left_out: dict[str, str]


def find_photo_set(location: Location, config: SceneConfig, workspace: Location | None = None) -> PhotoSet:
    usual = location / "images" if "images" in look_into(location).folders else location
    folder = Location.of(config.images) if config.images else usual
    files = list_files(folder)
    if workspace:  # the run may lie inside the photos' folder
        run = parent_of(workspace).path.rstrip("/") + "/"
        files = [
            file for file in files if not file.location.path.startswith(run) or (folder.path + "/").startswith(run)
        ]
    if inner := next((file for file in files if posixpath.basename(file.name) in _PROJECT_FILES), None):
        raise InputError(location, f"is no project, but holds one further down: {inner.name}", "Give that file instead")

    photos = [file for file in files if is_image(file.name) and not is_mask(file.name)]
    if len(photos) < 2:
        remedy = "Give a COLMAP, MVSNet, OpenSfM, ODM, nerfstudio or Metashape project, or a folder of photos"
        raise InputError(location, f"holds no project, and {len(photos)} photos", remedy)
    if len(photos) > MAX_SOLVED_PHOTOS:
        cause = f"holds {len(photos):,} photos without poses, over the limit of {MAX_SOLVED_PHOTOS:,}"
        raise InputError(folder, cause, "Solve their poses with COLMAP, ODM or Metashape first")
    headers = dict(zip(photos, for_each(header_or_problem, photos, folder), strict=True))
    left_out = {photo.name: header for photo, header in headers.items() if isinstance(header, str)}
    readable = {photo: header for photo, header in headers.items() if isinstance(header, Header)}
    if len(readable) < 2 or (left_out and config.strict):
        raise InputError(
            folder, f"{len(left_out):,} photos cannot be used: {by_reason(left_out)}", "Mend or remove them"
        )
    masks = find_masks(list(readable), folder, files, config) if config.use_masks else {}
    return PhotoSet(folder, list(readable), list(readable.values()), masks, left_out)

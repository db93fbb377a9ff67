"""MVSNet's cams/ and pair.txt, as in DTU, BlendedMVS and Tanks and Temples."""

import math
import re
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.geometry import DepthRange
from distmvs.location import Location
from distmvs.scene.formats.files import EXPORT_AGAIN, open_lines
from distmvs.scene.limits import MAX_COORDINATE, MAX_SMALL_FILE_BYTES, MAX_VIEWS
from distmvs.scene.listing import Folder, for_each, look_into, name_of, parent_of
from distmvs.scene.project import Pose, Project, Shot
from distmvs.scene.scene import Hint, Lens

CAMERA_FOLDERS = ("cams", "cams_1", "Cameras")
PHOTO_FOLDERS = ("images_post", "images", "blended_images")
PLANES = 192  # where a depth line gives an interval and no count
_CAMERA_FILE = re.compile(r"(.+)_cam\.txt")
_CAMERA_FORM = "it holds `extrinsic`, 16 numbers, `intrinsic`, 9 numbers, and up to 4 for the depth range"


class _CameraFile(NamedTuple):
    pose: Pose
    intrinsics: np.ndarray  # [3, 3]
    depth_line: list[float]


def find(folder: Folder) -> Location | None:
    for inner in (folder, *(look_into(folder.location / name) for name in CAMERA_FOLDERS if name in folder.folders)):
        if any(_CAMERA_FILE.fullmatch(name) for name in inner.files):
            return inner.location
    return None


def read(location: Location, config: SceneConfig) -> Project:
    """From the folder of camera files, or from pair.txt."""
    if name_of(location) == "pair.txt":
        location = find(look_into(parent_of(location))) or parent_of(location)
    folder, above = look_into(location), parent_of(location)
    pair_file = next((at.location / "pair.txt" for at in (folder, look_into(above)) if "pair.txt" in at.files), None)
    # DTU's training set has one Cameras/ for all scans, and names its photos from 1, by light.
    dtu_photos = look_into(Location.of(config.images)).files if config.images else ()
    is_dtu = "rect_001_3_r5000.png" in dtu_photos
    if is_dtu and "train" in folder.folders and name_of(Location.of(config.images or "")).endswith("_train"):
        folder = look_into(location / "train")

    stems = sorted(found[1] for name in folder.files if (found := _CAMERA_FILE.fullmatch(name)))
    if len(stems) > MAX_VIEWS:
        raise InputError(location, f"has over {MAX_VIEWS:,} camera files", "Split the project")
    numbers = {stem: int(stem) for stem in stems if stem.isdecimal()}
    names = {stem: f"rect_{numbers[stem] + 1:03}_3_r5000" if is_dtu and stem in numbers else stem for stem in stems}
    name_by_number = {number: names[stem] for stem, number in numbers.items()}
    pairs = _read_pairs(pair_file) if pair_file else {}
    if is_dtu and pairs:
        stems = [stem for stem in stems if numbers.get(stem) in pairs]

    project = Project(location, [], [above / name for name in PHOTO_FOLDERS] + [above])
    readings: Counter[str] = Counter()
    files = for_each(_camera_or_problem, [folder.location / f"{stem}_cam.txt" for stem in stems], location)
    for stem, camera in zip(stems, files, strict=True):
        if isinstance(camera, str):
            project.left_out[names[stem]] = camera
            continue
        depth_range, reading = depth_range_of_line(camera.depth_line, config.depth_line)
        readings[reading] += 1
        listed = pairs.get(numbers.get(stem, -1), ())
        sources = dict.fromkeys(name_by_number[n] for n in listed if n in name_by_number and n != numbers[stem])
        lens = partial(_lens, camera.intrinsics, project.notes)
        project.shots.append(Shot(names[stem], lens, camera.pose, hint=Hint(depth_range, tuple(sources))))
    project.left_out |= {f"{n:08}": f"{n:08}_cam.txt is missing" for n in pairs if n not in name_by_number}
    project.notes += [f"The depth line of {count:,} views is {reading}" for reading, count in readings.items()]
    return project


def depth_range_of_line(values: list[float], second_value: str = "auto") -> tuple[DepthRange | None, str]:
    """The range, and how the line was understood."""
    near, second, *rest = values if len(values) > 1 else (0.0, 0.0)
    if len(rest) == 2 and rest[1] > near:
        far, reading = rest[1], "read as min, interval, count and max"
    elif rest:
        far, reading = near + second * (rest[0] - 1), "read as min, interval and count"
    elif second_value == "max" or (second_value == "auto" and second > near):
        far, reading = second, "read as min and max (scene.depth_line=interval reads it otherwise)"
    else:
        far = near + second * (PLANES - 1)
        reading = f"read as min and interval, with {PLANES} planes (scene.depth_line=max reads it otherwise)"
    if 0 < near < far < MAX_COORDINATE:
        return DepthRange(near, far), reading
    return None, "absent or no range of positive depths, so the range is found from the photos"


def _lens(intrinsics: np.ndarray, notes: list[str], width: int, height: int) -> Lens:
    """The files state no size, and are often for feature maps or photos that differ from these by a power of two."""
    (fx, skew, cx), (_, fy, cy) = intrinsics[:2].tolist()
    if 1e-3 < min(cx, cy) <= max(cx, cy) < MAX_COORDINATE:
        across, down = math.log2(width / (2 * cx)), math.log2(height / (2 * cy))
        if (power := round(across)) and max(abs(across - power), abs(down - power)) < 0.2:
            fx, skew, cx, fy, cy = (value * 2.0**power for value in (fx, skew, cx, fy, cy))
            note = f"Intrinsics are multiplied by {2.0**power:g}, to put the principal point mid-photo"
            notes += [note] * (note not in notes)
    if skew and fx:
        return Lens("METASHAPE", width, height, (fx, fy, cx, cy, *[0.0] * 8, skew / fx))
    return Lens("PINHOLE", width, height, (fx, fy, cx, cy))


def _camera_or_problem(file: Location) -> _CameraFile | str:
    try:
        with open_lines(file, _CAMERA_FORM, MAX_SMALL_FILE_BYTES) as lines:
            numbers: list[float] = []
            for line in lines:
                numbers += [float(word) for word in line.split() if word.lower() not in ("extrinsic", "intrinsic")]
            if not 25 <= len(numbers) <= 29:
                raise ValueError(f"the file has {len(numbers)} numbers instead of 25 to 29")
    except InputError as error:
        return f"{name_of(file)} {error.cause}"
    pose = Pose.from_world_to_camera(np.reshape(numbers[:16], (4, 4)))
    return _CameraFile(pose, np.reshape(numbers[16:25], (3, 3)), numbers[25:])


def _read_pairs(file: Location) -> dict[int, list[int]]:
    """Each view's sources, best first. Converters fill the lists up with views of score 0, which are dropped."""
    scored: dict[int, list[tuple[int, float]]] = {}
    form = "it holds the number of views, then for each a line with its id and one like `2 10 234.5 1 201.3`"
    with open_lines(file, form) as lines:
        rows = (line.split() for line in lines if line)
        announced = int(next(rows, ["0"])[0])
        for row in rows:
            count, *listed = row[1:] or next(rows, [])
            if len(listed) != 2 * int(count):
                raise ValueError(f"it announces {count} sources and has {len(listed)} values for them")
            scored[int(row[0])] = list(zip(map(int, listed[::2]), map(float, listed[1::2]), strict=True))
    if len(scored) < announced:
        raise InputError(file, f"is cut off: it announces {announced:,} views and lists {len(scored):,}", EXPORT_AGAIN)
    has_scores = any(score > 0 for sources in scored.values() for _, score in sources)
    return {view: [n for n, score in sources if score > 0 or not has_scores] for view, sources in scored.items()}

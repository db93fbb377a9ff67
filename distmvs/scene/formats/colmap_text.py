"""COLMAP's .txt files."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.formats.colmap_records import IDENTITY, Frame, Image, Points, Rigs
from distmvs.scene.formats.files import EXPORT_AGAIN, Lines, open_lines
from distmvs.scene.lens_models import parameter_count
from distmvs.scene.limits import MAX_VIEWS
from distmvs.scene.project import Pose
from distmvs.scene.scene import Lens

_ANNOUNCED = re.compile(r"#\s*Number of \w+: (\d{1,18})")
_KEYPOINTS = re.compile(r"[-+.\deE\s]*")


class _Records:
    """The lines that are neither blank nor comments."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.announced = 0
        self.count = 0

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            if line.startswith("#"):
                if found := _ANNOUNCED.match(line):
                    self.announced = int(found[1])
            elif line:
                self.count += 1
                yield line


@contextmanager
def _reading(file: Location, columns: str) -> Iterator[_Records]:
    with open_lines(file, f"a line holds {columns}") as lines:
        records = _Records(lines)
        yield records
    # People delete whole lines and leave the header as it is; only a cut leaves half a line too.
    if records.count < records.announced and lines.is_unfinished:
        cause = f"is cut off: it announces {records.announced:,} records and ends within number {records.count:,}"
        raise InputError(file, cause, f"{EXPORT_AGAIN}, or correct its header if you removed records")


def _pose(values: Sequence[str]) -> Pose:
    if len(values) < 7:
        raise IndexError
    return Pose.from_quaternion([float(value) for value in values[:7]])


def read_cameras(file: Location) -> dict[int, Lens]:
    cameras: dict[int, Lens] = {}
    with _reading(file, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]") as records:
        for line in records:
            values = line.split()
            model, params = values[1].upper(), tuple(map(float, values[4:]))
            if (count := parameter_count(model)) and count != len(params):
                raise ValueError(f"{model} has {count} parameters, not {len(params)}")
            lens = Lens(model, round(float(values[2])), round(float(values[3])), params)
            if cameras.setdefault(int(values[0]), lens) != lens:
                raise ValueError(f"camera {values[0]} is defined twice")
    return cameras


def read_images(file: Location) -> list[Image]:
    """An image's line of keypoints may be empty or absent, so lines are told apart by what they hold."""
    images: list[Image] = []
    with _reading(file, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, and the next its keypoints") as records:
        may_be_keypoints = False
        for line in records:
            if may_be_keypoints and _is_keypoints(line):
                may_be_keypoints = False
                records.count -= 1
                continue
            values = line.split(None, 9)
            images.append(Image(int(values[0]), _pose(values[1:]), int(values[8]), values[9]))
            may_be_keypoints = True
            if len(images) > MAX_VIEWS:
                raise InputError(file, f"has over {MAX_VIEWS:,} images", "Split the project")
    return images


def _is_keypoints(line: str) -> bool:
    return bool(_KEYPOINTS.fullmatch(line[-64:])) and len(line.split(None, 10)) != 10


def read_points(file: Location) -> Points:
    xyz, lengths, image_ids = array("d"), array("i"), array("I")
    with _reading(file, "POINT3D_ID X Y Z R G B ERROR, then IMAGE_ID POINT2D_IDX for each observation") as records:
        for line in records:
            values = line.split()
            if len(values) < 8 or len(values) % 2:
                raise IndexError
            xyz.extend(map(float, values[1:4]))
            lengths.append(len(values) // 2 - 4)
            image_ids.extend(map(int, values[8::2]))
    return Points(np.array(xyz).reshape(-1, 3), np.array(lengths), np.array(image_ids))


def read_rigs(file: Location) -> Rigs:
    rigs: Rigs = {}
    with _reading(file, "RIG_ID NUM_SENSORS REF_TYPE REF_ID, then TYPE ID HAS_POSE [POSE] for each other") as records:
        for line in records:
            values, at = line.split(), 2
            cameras = rigs[int(values[0])] = {}
            for sensor in range(int(values[1])):
                kind, sensor_id = values[at], int(values[at + 1])
                pose: Pose | None = IDENTITY
                at += 2
                if sensor:
                    pose = _pose(values[at + 1 : at + 8]) if int(values[at]) else None
                    at += 8 if pose else 1
                if kind.upper() == "CAMERA":
                    cameras[sensor_id] = pose
    return rigs


def read_frames(file: Location) -> list[Frame]:
    frames = []
    with _reading(file, "FRAME_ID RIG_ID QW QX QY QZ TX TY TZ NUM_DATA_IDS, then TYPE SENSOR_ID DATA_ID") as records:
        for line in records:
            values = line.split()
            starts = [at for at in range(10, 10 + 3 * int(values[9]), 3) if values[at].upper() == "CAMERA"]
            images = [(int(values[at + 1]), int(values[at + 2])) for at in starts]
            frames.append(Frame(int(values[1]), _pose(values[2:]), images))
    return frames

"""What COLMAP's text and binary files both hold."""

from typing import NamedTuple

import numpy as np

from distmvs.scene.project import Pose


class Image(NamedTuple):
    id: int
    pose: Pose
    camera_id: int
    name: str


class Points(NamedTuple):
    xyz: np.ndarray  # [P, 3] float64
    track_lengths: np.ndarray  # [P]
    image_ids: np.ndarray  # [O] uint32, track after track


class Frame(NamedTuple):
    rig_id: int
    pose: Pose  # world to rig
    images: list[tuple[int, int]]  # camera id and image id


Rigs = dict[int, dict[int, Pose | None]]  # rig to camera, by rig id and camera id; None where it is not known

IDENTITY = Pose(np.eye(3), np.zeros(3))

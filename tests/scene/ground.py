"""Textured ground with two boxes, traced exactly for any rays, and a flight 50 m above it."""

from functools import cache

import cv2
import numpy as np
from project_writers import Posed, pose_of
from scipy.spatial.transform import Rotation

from distmvs.geometry import Camera

SIZE, FOCAL = (320, 240), 300.0
BOXES = np.array([[(-12, -8, 0), (-2, 1, 9)], [(6, 3, 0), (14, 11, 5)]], float)
TEXEL = 0.15


@cache
def _texture():
    rng = np.random.default_rng(0)
    layers = (
        cv2.resize(rng.normal(size=(n, n, 3)), (1024, 1024), interpolation=cv2.INTER_CUBIC) for n in (64, 160, 340)
    )
    return (128 + 28 * sum(layers)).clip(0, 255).astype(np.uint8)


def trace(pose, x, y):
    """The colour and depth along the camera's rays (x, y, 1)."""
    origin, rays = -pose[:3, 3] @ pose[:3, :3], np.stack([x, y, np.ones_like(x)], -1) @ pose[:3, :3]
    with np.errstate(all="ignore"):
        depth = -origin[2] / rays[..., 2]
        for box in BOXES:
            one, other = (box[0] - origin) / rays, (box[1] - origin) / rays
            enters, leaves = np.minimum(one, other).max(-1), np.maximum(one, other).min(-1)
            depth = np.where(enters < leaves, np.minimum(enters, depth), depth)
    points = origin + rays * depth[..., None]
    places = ((points[..., :2] + 0.7 * points[..., 2:]) / TEXEL + 512).astype(np.float32)
    return cv2.remap(_texture(), places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP), depth


def seen_by(camera):
    rays = camera.rays(camera.pixel_centres())
    return trace(pose_of(camera.rotation, camera.translation), rays[..., 0], rays[..., 1])


def camera_at(pose, size=SIZE):
    return Camera(*size, FOCAL, FOCAL, size[0] / 2, size[1] / 2, pose[:3, :3], pose[:3, 3])


def flight(columns=3, rows=2, wobble=2.0):
    rng, poses = np.random.default_rng(1), {}
    for row, column in np.ndindex(rows, columns):
        rotation = Rotation.from_rotvec(rng.normal(0, wobble, 3), degrees=True).as_matrix() @ np.diag([1.0, -1, -1])
        centre = np.array([10 * (column - (columns - 1) / 2), 12 * (row - (rows - 1) / 2), 50])
        poses[f"{len(poses):08}.png"] = pose_of(rotation, -rotation @ (centre + rng.normal(0, wobble / 4, 3)))
    cameras = [camera_at(pose) for pose in poses.values()]
    xyz = []
    for pose, camera in zip(poses.values(), cameras, strict=True):
        pixels = rng.uniform(0, SIZE, (1, 40, 2))
        rays = camera.rays(pixels)
        xyz += list(camera.unproject(pixels, trace(pose, rays[..., 0], rays[..., 1])[1])[0])
    inside = np.array(
        [((pixels > 0) & (pixels < SIZE)).all(1) for pixels, _ in (c.project(np.array(xyz)) for c in cameras)]
    )
    shared = inside.sum(0) > 1
    tracks = [np.flatnonzero(column).tolist() for column in inside.T[shared]]
    return Posed(SIZE, (FOCAL, FOCAL), (SIZE[0] / 2, SIZE[1] / 2), poses, xyz=np.array(xyz)[shared], tracks=tracks)


def photos_of(posed):
    return {name: seen_by(camera_at(pose, posed.size))[0] for name, pose in posed.poses.items()}

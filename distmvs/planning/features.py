"""Sparse matches between two reduced photos, and what given poses make of them."""

from typing import NamedTuple

import cv2
import numpy as np

from distmvs.errors import PhotoError
from distmvs.geometry import Camera
from distmvs.scene.loading import load_photo
from distmvs.scene.scene import View

MAX_RATIO = 0.85  # of a match's descriptor distance to the runner-up's
MIN_CONTRAST = 0.015

Matches = tuple[np.ndarray, np.ndarray]


class Features(NamedTuple):
    camera: Camera  # of the reduced photo
    pixels: np.ndarray  # [N, 2]
    descriptors: np.ndarray  # [N, 128] uint8


class Triangulation(NamedTuple):
    """Of M matches. Distances are in the second photo's pixels."""

    depth: np.ndarray  # [M] in the first camera
    error: np.ndarray  # [M] from the match to its point's projection; infinite behind either camera
    parallax: np.ndarray  # [M] from the match to where a point at infinity would be


def find_features(view: View, size: int, count: int) -> Features:
    """None at all in a photo that cannot be read; the run reports that."""
    pixels, descriptors = np.empty((0, 2)), np.empty((0, 128), np.uint8)
    try:
        photo = load_photo(view, size)
    except PhotoError:
        return Features(view.camera.limited_to(size), pixels, descriptors)
    sift = cv2.SIFT.create(count, contrastThreshold=MIN_CONTRAST, enable_precise_upscale=True)
    valid = None if photo.valid is None else photo.valid.view(np.uint8)
    keypoints, found = sift.detectAndCompute(cv2.cvtColor(photo.rgb, cv2.COLOR_RGB2GRAY), valid)
    if keypoints:
        pixels, descriptors = np.array([point.pt for point in keypoints]) + 0.5, np.asarray(found).astype(np.uint8)
    return Features(photo.camera, pixels, descriptors)


def match(first: Features, second: Features) -> Matches:
    """Indices [M] into either's features, of those that are clearly each other's nearest."""
    if min(len(first.pixels), len(second.pixels)) < 2:
        return np.empty(0, int), np.empty(0, int)
    # Whole numbers, whose float32 products are exact, so that no machine's order of summing changes a match.
    one, other = (_root(features.descriptors) for features in (first, second))
    distances = one @ (-2 * other.T)
    distances += np.square(one).sum(1)[:, None]
    distances += np.square(other).sum(1)
    rows, nearest, column_best = np.arange(len(one)), distances.argmin(1), distances.min(0)
    best = distances[rows, nearest]
    distances[rows, nearest] = np.inf
    kept = (best < MAX_RATIO**2 * distances.min(1)) & (best == column_best[nearest])
    return rows[kept], nearest[kept]


def triangulate(first: Camera, second: Camera, pixels: np.ndarray, others: np.ndarray) -> Triangulation:
    """The point on the ray of each of `pixels` [M, 2] that the second camera sees nearest to `others` [M, 2]."""
    rotation, translation = second.pose_from(first)
    rays, seen = first.rays(pixels) @ rotation.T, second.rays(others)
    across = np.cross(rays, seen)
    with np.errstate(all="ignore"):
        depth = -np.sum(np.cross(translation, seen) * across, axis=1) / np.square(across).sum(1)
        points = rays * depth[:, None] + translation
        error, parallax = (np.linalg.norm(at / at[:, 2:] - seen, axis=1) * second.focal for at in (points, rays))
    return Triangulation(depth, np.where((depth > 0) & (points[:, 2] > 0), error, np.inf), parallax)


def _root(descriptors: np.ndarray) -> np.ndarray:
    values = descriptors.astype(np.float32)
    return np.rint(512 * np.sqrt(values / values.sum(1, keepdims=True).clip(1)))

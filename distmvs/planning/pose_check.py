"""Compares the poses with a few of the photos, so that wrong ones cost seconds instead of a run."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from distmvs.errors import InputError
from distmvs.geometry import Camera
from distmvs.planning.features import Features, find_features, match, triangulate
from distmvs.planning.nearby import Nearby
from distmvs.planning.sources import Covisibility
from distmvs.scene.scene import Scene

PHOTO_SIZE = 512
FEATURES = 1000
TOLERANCE = 2.5  # pixels
MIN_MATCHES = 25  # that agree among themselves, for a pair to be evidence
SAMPLED = (0.5, 0.1, 0.9, 0.3, 0.7)  # places in the list of views
PARTNERS = 3

AS_GIVEN = "as given"
_FLIP = np.diag([1.0, -1.0, -1.0])
# From a pose's rotation and translation to what was meant, under each common mistake.
_READINGS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    AS_GIVEN: lambda r, t: (r, t),
    "inverted, camera-to-world in place of world-to-camera or the reverse": lambda r, t: (r.T, -r.T @ t),
    "in the wrong camera axes, with y and z flipped as between OpenGL and OpenCV": lambda r, t: (_FLIP @ r, _FLIP @ t),
    "inverted, and with y and z flipped as in OpenGL": lambda r, t: (_FLIP @ r.T, -_FLIP @ r.T @ t),
    "inverted, with y and z flipped beforehand": lambda r, t: (_FLIP @ r.T @ _FLIP, -_FLIP @ r.T @ t),
    "written with the camera's position in place of its translation": lambda r, t: (r, -r @ t),
    "written with transposed rotations": lambda r, t: (r.T, t),
}


class _Evidence(NamedTuple):
    pair: str
    matches: int
    shares: dict[str, float]  # of the matches that each reading of the poses explains


def check_poses(scene: Scene, covisibility: Covisibility, nearby: Nearby) -> None:
    """Raises InputError only on evidence: photos that do not match at all pass."""
    features_of = cache(partial(find_features, size=PHOTO_SIZE, count=FEATURES))
    evidence: dict[frozenset[int], _Evidence | None] = {}
    fitting: Counter[str] = Counter()
    for view in dict.fromkeys(int(place * len(scene.views)) for place in SAMPLED):
        for other in _partners(scene, view, covisibility, nearby):
            if (pair := frozenset((view, other))) not in evidence:
                first, second = scene.views[view], scene.views[other]
                evidence[pair] = _examine(f"{first.name} and {second.name}", features_of(first), features_of(second))
        found = [item for item in evidence.values() if item]
        fitting = Counter(reading for item in found for reading, share in item.shares.items() if share > 0.5)
        misfits = [item for item in found if item.shares[AS_GIVEN] < 0.2]
        if fitting[AS_GIVEN] >= 2 and not misfits:
            return

    likeliest = max(_READINGS, key=lambda reading: fitting[reading])
    is_explained = fitting[likeliest] > max(1.25 * fitting[AS_GIVEN], 0.6 * len(found))
    if misfits and (is_explained or len(misfits) > 2 * fitting[AS_GIVEN]):
        worst = max(misfits, key=lambda item: item.matches)
        cause = (
            f"the poses do not fit the photos in {len(misfits)} of {len(found)} pairs tried: {worst.pair} have "
            f"{worst.matches} matching features, and the poses explain {worst.shares[AS_GIVEN]:.0%} of them. "
        )
        if is_explained:
            cause += f"They fit if taken to be {likeliest}"
        else:
            cause += (
                "The photos may have been renamed, turned, cropped or undistorted since, or the focal length is off"
            )
        raise InputError(scene.source, cause, "Correct the project, or set scene.check_poses=false to run it as it is")


def _partners(scene: Scene, view: int, covisibility: Covisibility, nearby: Nearby) -> list[int]:
    def likeliest_first() -> Iterator[int]:
        observers = covisibility.observers_of(covisibility.points_of(view))[1]
        yield from (other for other, _ in Counter(observers.tolist()).most_common(PARTNERS + 1))
        # Wrong poses say nothing about what is near, but photos are mostly named in the order they were taken.
        yield view + 1 if view + 1 < len(scene.views) else max(view - 1, 0)
        yield from nearby.candidates(view)

    return [other for other in dict.fromkeys(likeliest_first()) if other != view][:PARTNERS]


def _examine(pair: str, first: Features, second: Features) -> _Evidence | None:
    ours, theirs = match(first, second)
    pixels, others = first.pixels[ours], second.pixels[theirs]
    # Overlays, copies and the sky say nothing about where the cameras were.
    parallax = triangulate(first.camera, second.camera, pixels, others).parallax
    telling = ~(parallax < TOLERANCE) & (np.linalg.norm(pixels - others, axis=1) > 1)
    pixels, others = pixels[telling], others[telling]
    if len(pixels) < MIN_MATCHES:
        return None
    agreeing = cv2.findFundamentalMat(pixels, others, cv2.FM_RANSAC, 1.0, 0.999)[1]
    if agreeing is None or agreeing.sum() < max(MIN_MATCHES, 0.3 * len(pixels)):
        return None
    pixels, others = pixels[agreeing[:, 0] > 0], others[agreeing[:, 0] > 0]

    def read_as(reading: str, camera: Camera) -> Camera:
        rotation, translation = _READINGS[reading](camera.rotation, camera.translation)
        return replace(camera, rotation=rotation, translation=translation)

    errors = {
        reading: triangulate(read_as(reading, first.camera), read_as(reading, second.camera), pixels, others).error
        for reading in _READINGS
    }
    return _Evidence(
        pair, len(pixels), {reading: float(np.mean(error < TOLERANCE)) for reading, error in errors.items()}
    )

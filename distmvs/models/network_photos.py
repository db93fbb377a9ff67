"""Brings photos to the size and orientation at which a network sees them."""

import math
from dataclasses import replace

import cv2
import numpy as np

from distmvs.geometry import Camera
from distmvs.models.network_spec import NetworkSettings
from distmvs.scene.photo import Photo

ROLL_STEP = math.radians(15)  # coarse, so that neighbouring references share a source's cached features


def working_photo(photo: Photo, settings: NetworkSettings, multiple: int, zoom: float = 1.0) -> Photo:
    """At the size that the settings give it, times `zoom`."""
    camera = photo.camera
    megapixels = camera.width * camera.height / 1e6
    factor = zoom * min(settings.scale, math.sqrt(settings.max_megapixels / megapixels))
    factor = min(factor, math.sqrt(2 * settings.max_megapixels / megapixels))
    width, height = (max(round(side * factor / multiple), 2) * multiple for side in (camera.width, camera.height))
    resized = photo.resized(width, height)
    if factor < 0.75 or resized is photo:
        return resized
    # Near its own size, area or linear resampling would blur a photo in bands.
    rgb = cv2.resize(photo.rgb, (width, height), interpolation=cv2.INTER_CUBIC)
    return replace(resized, key=f"{resized.key}cubic", rgb=rgb)


def local_similarity(reference: Camera, source: Camera, pixel: np.ndarray, depth: float) -> tuple[float, float]:
    """The angle by which a small frontal patch at a reference pixel appears turned in the source, and its scale."""
    corners = pixel + np.array([[0.0, 0], [1, 0], [0, 1]])
    seen, depths = source.project(reference.unproject(corners, np.full(3, depth)))
    if not (depths > 0).all():
        return 0.0, 1.0
    (xx, xy), (yx, yy) = seen[1:] - seen[0]
    return math.atan2(xy - yx, xx + yy), source.focal / depths[0] * depth / reference.focal


def rolled_camera(camera: Camera, angle: float) -> Camera:
    """Turned about its axis, so that a line at `angle` in its image becomes level."""
    cos, sin = math.cos(angle), math.sin(angle)
    turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return replace(camera, rotation=turn @ camera.rotation, translation=turn @ camera.translation)


def resample(image: np.ndarray, old: Camera, new: Camera, how: int, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """`old`'s image as `new` sees it. The two share their centre and their axis."""
    new_to_old = old.warp_from(new)[:2, :3]
    new_to_old[:, 2] += new_to_old[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's pixel centres are at whole numbers
    size = (new.width, new.height)
    return cv2.warpAffine(image, new_to_old, size, flags=how | cv2.WARP_INVERSE_MAP, borderMode=border)


def rolled_photo(photo: Photo, steps: int, multiple: int) -> Photo:
    """Turned by `steps` of ROLL_STEP, on a canvas that holds all of it. Convolutions do not match across a turn."""
    if steps == 0:
        return photo
    old = photo.camera
    turned = rolled_camera(old, steps * ROLL_STEP)
    corners = np.array([[0, 0, 1], [old.width, 0, 1], [0, old.height, 1], [old.width, old.height, 1]])
    outline = corners @ turned.warp_from(old)[:2, :3].T
    left, top = outline.min(axis=0)
    width, height = (math.ceil(side / multiple - 1e-6) * multiple for side in np.ptp(outline, axis=0))
    new = replace(turned, width=width, height=height, cx=turned.cx - left, cy=turned.cy - top)
    valid = np.ones(photo.rgb.shape[:2], bool) if photo.valid is None else photo.valid
    return Photo(
        photo.name,
        f"{photo.key}roll{steps}",
        resample(photo.rgb, old, new, cv2.INTER_CUBIC),
        new,
        resample(valid.astype(np.uint8), old, new, cv2.INTER_NEAREST) > 0,
    )

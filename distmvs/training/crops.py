"""Cuts a training sample out of a reference and its sources."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from distmvs.geometry import Camera, DepthRange, Window
from distmvs.models.network import Recipe
from distmvs.models.network_photos import ROLL_STEP, local_similarity, resample, rolled_camera
from distmvs.training.views import TrainingView

ZOOMS = (0.8, 1.8)
MIN_KNOWN = 0.25  # the share of a crop that should have a true depth
_MIRROR = np.diag([-1.0, 1, 1])


def crop_reference(view: TrainingView, size: tuple[int, int], rng: np.random.Generator) -> TrainingView:
    """Half of all crops keep their pixels as they are. The others are zoomed, and some of those turned."""
    camera = view.camera
    resampled = rng.random() < 0.5
    zoom = math.exp(rng.uniform(*np.log(ZOOMS))) if resampled else 1.0
    angle = rng.uniform(-math.pi, math.pi) if resampled and rng.random() < 0.25 else 0.0
    for _ in range(8):
        centre = _steep_spot(view, rng) if rng.random() < 0.35 else rng.random(2) * (camera.width, camera.height)
        crop = _cut(view, centre, size, angle, zoom, exact_depth=True)
        if np.count_nonzero(crop.depth) >= MIN_KNOWN * crop.depth.size:
            break
    return crop


def crop_source(
    view: TrainingView, reference: Camera, depth: float, margin: int, rng: np.random.Generator
) -> TrainingView:
    """Roughly what the reference's crop shows at that depth, aligned in the coarse steps that inference takes."""
    middle = np.array([reference.width, reference.height]) / 2
    angle, scale = local_similarity(reference, view.camera, middle, depth)
    zoom = reference.focal / view.camera.focal
    if abs(math.log2(scale * zoom)) > 0.25 or abs(math.log2(zoom)) > 0.9:
        zoom = min(max(2 ** rng.uniform(-0.25, 0.25) / scale, 0.25), 4)
    centre = np.nan_to_num(view.camera.project(reference.unproject(middle, np.array(depth)))[0])
    # Without this shift, the right depth would be the one that keeps a pixel in view.
    centre += rng.normal(0, 0.1 * reference.width / zoom, 2) * rng.random()
    size = (reference.width + 2 * margin, reference.height + 2 * margin)
    return _cut(view, centre, size, round(angle / ROLL_STEP) * ROLL_STEP, zoom, exact_depth=False)


def choose_range(
    inverse_depths: np.ndarray, reference: Camera, sources: Sequence[Camera], recipe: Recipe, rng: np.random.Generator
) -> DepthRange:
    """A range of the recipe's span that holds the sorted true inverse depths anywhere in it, or else a part of them."""
    low, middle, high = inverse_depths[(np.array([0.005, 0.5, 0.995]) * len(inverse_depths)).astype(int)]
    centre = np.array([reference.width, reference.height]) / 2
    points = reference.unproject(np.array([centre, centre]), 1 / (middle * np.array([1, 1.01])))
    shift = max(float(np.linalg.norm(np.diff(source.project(points)[0], axis=0))) for source in sources)
    span = min(rng.uniform(min(recipe.disparity), max(recipe.disparity)) * 0.01 * middle / max(shift, 1e-6), 3 * high)
    if high - low < 0.9 * span:
        start = rng.uniform(max(high - 0.95 * span, 0.1 * low), max(low - 0.05 * span, 0.1 * low))
    else:
        start = np.clip(rng.choice(inverse_depths) - span / 2, low - 0.05 * span, high - 0.95 * span)
        start = max(start, 0.1 * low)
    return DepthRange(1 / float(start + span), 1 / float(start))


def miscalibrated(source: TrainingView, reference: Camera, depth: float, pixels: float) -> TrainingView:
    """With its camera off across the epipolar lines, which hampers matching but leaves the best depth where it is."""
    middle = np.array([[reference.width, reference.height]] * 2) / 2
    near, far = source.camera.project(reference.unproject(middle, depth * np.array([1, 1.01])))[0]
    dx, dy = pixels * (far - near) / max(float(np.linalg.norm(far - near)), 1e-9)
    return replace(source, camera=replace(source.camera, cx=source.camera.cx - dy, cy=source.camera.cy + dx))


def mirrored(view: TrainingView) -> TrainingView:
    """As a mirror image of the world would look."""
    old = view.camera
    rotation, translation = _MIRROR @ old.rotation @ _MIRROR, _MIRROR @ old.translation
    camera = replace(old, cx=old.width - old.cx, rotation=rotation, translation=translation)
    return TrainingView(cv2.flip(view.rgb, 1), cv2.flip(view.depth, 1), camera)


def _steep_spot(view: TrainingView, rng: np.random.Generator) -> np.ndarray:
    """A pixel, most likely on a surface that is seen at a grazing angle. Those are rare, and the hardest to match."""
    step = max(view.camera.width // 50, 1)
    log_depth = np.log(view.depth[::step, ::step] + 1e-20)
    across, down = np.abs(np.diff(log_depth[1:-1], axis=1)), np.abs(np.diff(log_depth[:, 1:-1], axis=0))
    slope = np.minimum(across[:, 1:], across[:, :-1]) + np.minimum(down[1:], down[:-1])  # edges count on one side only
    weight = np.minimum(slope * view.camera.focal / step, 6).astype(np.float64) ** 3 + 1e-3
    row, column = np.unravel_index(rng.choice(weight.size, p=weight.ravel() / weight.sum()), weight.shape)
    return (np.array([column, row]) + 1.0) * step


def _cut(
    view: TrainingView, centre: np.ndarray, size: tuple[int, int], angle: float, zoom: float, exact_depth: bool
) -> TrainingView:
    """About a pixel, moved inwards as far as it takes to stay within the photo."""
    old, half = view.camera, np.array(size) / 2
    limits = np.array([old.width, old.height])
    reach = np.minimum(half / zoom, limits / 2)
    centre = centre.clip(reach, limits - reach)
    if angle == 0 and abs(zoom - 1) < 0.06 and (limits >= size).all():
        x, y = np.rint(centre - half).clip(0, limits - size).astype(int)
        window = Window(x, y, *size)
        return TrainingView(view.rgb[window.slices], view.depth[window.slices], old.cropped(window))
    turned = replace(rolled_camera(old, angle), fx=old.fx * zoom, fy=old.fy * zoom)
    x, y = turned.warp_from(old)[:2, :3] @ np.r_[centre, 1] - half
    new = replace(turned, width=size[0], height=size[1], cx=turned.cx - x, cy=turned.cy - y)
    depth = resample(view.depth, old, new, cv2.INTER_NEAREST)
    if exact_depth:
        smooth = resample(view.depth, old, new, cv2.INTER_LINEAR)
        depth = np.where(np.abs(smooth - depth) < 2 / old.focal * depth, smooth, depth)
    return TrainingView(resample(view.rgb, old, new, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE), depth, new)

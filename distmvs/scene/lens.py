"""Between a photo as its lens drew it and the pinhole image that is matched."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from distmvs.geometry import Camera
from distmvs.scene.lens_models import generalised, is_pinhole, pixels_of_rays
from distmvs.scene.scene import Lens, View

MAX_GROWTH = 1.25  # of each side, to keep what barrel distortion had pulled into the frame
MAX_SLOPE = 2.2  # of rays along an image axis, about 65 degrees: further out a pinhole only stretches
MIN_DETAIL = 0.1  # stored pixels per pinhole pixel; a polynomial gets below it just before it folds back
MAX_WARPED_SIDE = 32_760
NODES_PER_FOCAL_LENGTH = 200  # of the grids that maps are interpolated from, for errors of about 0.01 px
_SAMPLES = np.linspace(0, 1, 96)


class Pinhole(NamedTuple):
    """The image that shows a lens's photo without distortion, with the same detail at its centre."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    reach: float  # the lens model holds for rays (x, y, 1) with hypot(x, y) below this

    def posed(self, rotation: np.ndarray, translation: np.ndarray) -> Camera:
        return Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy, rotation, translation)


@lru_cache(maxsize=1024)
def pinhole_of(lens: Lens) -> Pinhole:
    fx, fy, cx, cy = generalised(lens).params[:4]
    if is_pinhole(lens):
        return Pinhole(lens.width, lens.height, fx, fy, cx, cy, np.inf)

    # Follow rays from the axis towards each corner and edge, until they leave the photo or fold back.
    size, focal, centre = np.array([lens.width, lens.height]), np.array([fx, fy]), np.array([cx, cy])
    edges = np.array([-centre, size - centre]) / focal  # [low and high, x and y]
    (left, top), (right, bottom) = edges
    towards = np.array([(x, y) for x in (left, 0, right) for y in (top, 0, bottom) if x or y])  # [D, 2]
    towards /= np.hypot(*towards.T)[:, None]
    margin = min(MAX_GROWTH - 1, MAX_WARPED_SIDE / size.max() - 1) / 2 * size / focal
    widest = (edges + np.array([-margin, margin])).clip(-MAX_SLOPE, MAX_SLOPE)
    radii = _SAMPLES * 1.01 * np.hypot(*np.abs(widest).max(0))  # [S]
    u, v = pixels_of_rays(lens, towards[:, :1] * radii, towards[:, 1:] * radii)  # [D, S]
    with np.errstate(all="ignore"):
        drawn = np.hypot((u - cx) / fx, (v - cy) / fy)
        sound = max(int(np.logical_and.accumulate((np.diff(drawn) > MIN_DETAIL * radii[1]).all(0)).sum()), 1) + 1
        exits = np.where(towards, np.where(towards < 0, edges[0], edges[1]) / towards, np.inf).min(1)  # [D]
    lengths = [np.interp(end, along[:sound], radii[:sound]) for end, along in zip(exits, drawn, strict=True)]
    ends = np.nan_to_num(towards * np.array(lengths)[:, None])
    low, high = np.round(np.array([ends.min(0), ends.max(0)]).clip(*widest) * focal + centre)
    width, height = np.maximum(high - low, 1).astype(int).tolist()
    return Pinhole(width, height, fx, fy, float(cx - low[0]), float(cy - low[1]), float(radii[sound - 1]))


def undistortion_maps(lens: Lens, camera: Camera, stored_size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of `camera`: its place [H, W, 2] for `cv2.remap`, and whether the photo shows it [H, W].

    The photo may have been resized, to `stored_size` as (width, height).
    """
    width, height = stored_size

    def lookup(columns: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        x, y = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
        u, v = pixels_of_rays(lens, x, y)
        return [u * width / lens.width - 0.5, v * height / lens.height - 0.5, np.hypot(x, y)]

    table = _interpolated(lookup, camera.width, camera.height, camera.focal)
    shown = cv2.inRange(table, (-0.5, -0.5, 0), (width - 0.5, height - 0.5, pinhole_of(lens).reach))
    return np.ascontiguousarray(table[..., :2]), shown > 0


def to_stored_photo(view: View, image: np.ndarray) -> np.ndarray:
    """A map [H, W, ...] over the view's undistorted image, resampled to cover the photo as stored.

    A reduced map stays reduced by the same factor. Where the map does not reach, the result is 0.
    """
    if lens := view.lens:
        camera = view.camera.resized(image.shape[1], image.shape[0])
        width = max(round(lens.width * camera.width / view.camera.width), 1)
        height = max(round(lens.height * camera.height / view.camera.height), 1)

        def lookup(columns: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
            x, y = rays_of_pixels(lens, columns * lens.width / width, rows * lens.height / height)
            return [x * camera.fx + camera.cx, y * camera.fy + camera.cy]

        table = _interpolated(lookup, width, height, camera.focal)
        shown = ((table >= 0) & (table < (camera.width, camera.height))).all(-1)
        columns, rows = table[shown].astype(np.int32).T
        stored = np.zeros((height, width, *image.shape[2:]), image.dtype)
        stored[shown] = image[rows, columns]
        image = stored
    return np.ascontiguousarray(np.rot90(image, -view.quarter_turns))


def rays_of_pixels(lens: Lens, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rays (x, y, 1) that land on these columns and rows of the stored photo. NaN beyond the model's reach."""
    fx, fy, cx, cy = generalised(lens).params[:4]
    reach, step = pinhole_of(lens).reach, 1e-6
    x, y = (u - cx) / fx, (v - cy) / fy
    with np.errstate(all="ignore"):
        for _ in range(12):  # Newton's method, kept inside the reach
            inwards = np.minimum(reach / np.hypot(x, y), 1)
            x, y = x * inwards, y * inwards
            at = np.array(pixels_of_rays(lens, x, y))
            ux, vx = (pixels_of_rays(lens, x + step, y) - at) / step
            uy, vy = (pixels_of_rays(lens, x, y + step) - at) / step
            du, dv, determinant = u - at[0], v - at[1], ux * vy - uy * vx
            x, y = x + (du * vy - dv * uy) / determinant, y + (dv * ux - du * vx) / determinant
        found = np.hypot(du, dv) < 0.01
    return np.where(found, x, np.nan), np.where(found, y, np.nan)


def _interpolated(
    lookup: Callable[[np.ndarray, np.ndarray], list[np.ndarray]], width: int, height: int, focal: float
) -> np.ndarray:
    """A smooth function's C values at every pixel centre, [H, W, C] float32, from its values on a coarse grid."""
    step = int(np.clip(focal / NODES_PER_FOCAL_LENGTH, 1, 32))
    columns, rows = ((np.arange(-(-length // step) + 2) - 0.5) * step for length in (width, height))
    nodes = np.stack(lookup(*np.meshgrid(columns, rows)), axis=-1)
    nodes = np.nan_to_num(nodes, nan=-1e9).clip(-1e9, 1e9).astype(np.float32)
    table = cv2.resize(nodes, None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
    return table[step : step + height, step : step + width]

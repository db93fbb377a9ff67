"""Pictures of clouds and depth maps, as [H, W, 3] uint8 RGB."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from distmvs.errors import PhotoError
from distmvs.geometry import Camera, split_into_tiles
from distmvs.result import Result, StoredView
from distmvs.scene.loading import load_photo
from distmvs.store.objects import StoredObject
from distmvs.store.tiles import MapFile

BACKGROUND = (24, 26, 31)
COVERAGE = {2: (230, 97, 1), 3: (253, 184, 99), 4: (166, 219, 160), 5: (27, 158, 119)}  # by least number of views
CAMERA, WEAK_CAMERA = (255, 255, 255), (255, 60, 130)

_PLAN_SIDE = 1000
_THUMBNAIL_SIDE = 400


def splat(pixels: np.ndarray, nearness: np.ndarray, rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """Draw points at pixels [N, 2], the nearer over the further. Gaps of a pixel or two are closed."""
    x, y = pixels.T
    shown = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    if not shown.size:
        return np.full((height, width, 3), BACKGROUND, np.uint8)
    nearness = nearness.take(shown) - nearness.min()
    keys = np.empty((len(shown), 8), np.uint8)  # the colour rides in the low bytes of each point's rank
    keys[:, :3], keys[:, 3] = rgb.take(shown, axis=0), 1
    keys.view("<f4")[:, 1] = nearness + 1e-3 * nearness.max() + 1e-30
    best = np.zeros((height, width), "<f8")
    np.maximum.at(
        best.ravel(), y.take(shown).astype(np.intp) * width + x.take(shown).astype(np.intp), keys.view("<f8").ravel()
    )
    closed = cv2.morphologyEx(best, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    layers = np.where(best > 0, best, closed).view(np.uint8).reshape(height, width, 8)
    return np.where(layers[..., 3:4] > 0, layers[..., :3], np.array(BACKGROUND, np.uint8))


def perspective(xyz: np.ndarray, rgb: np.ndarray, camera: Camera) -> np.ndarray:
    pixels, depth = camera.project(xyz)
    return splat(pixels[depth > 0], -depth[depth > 0], rgb[depth > 0], camera.width, camera.height)


@dataclass(frozen=True, eq=False)
class PlanView:
    """A picture's frame, looking down."""

    axes: np.ndarray  # [3, 3], as in Overview
    top_left: np.ndarray  # [2] along the first two axes
    pixel: float  # in world units
    width: int
    height: int

    @classmethod
    def around(cls, xyz: np.ndarray, cameras: np.ndarray, axes: np.ndarray) -> PlanView:
        """All but the outermost points, and the cameras, at a size that the points can fill."""
        flat = xyz[:: max(len(xyz) // 20_000, 1)] @ axes[:2].T
        corners = np.r_[np.quantile(flat, [0.002, 0.998], axis=0), cameras @ axes[:2].T]
        low, high = corners.min(axis=0), corners.max(axis=0)
        side = float((high - low).max()) or 1.0
        pixel = 1.06 * side / np.clip(1.4 * np.sqrt(len(xyz)), 200, _PLAN_SIDE)
        width, height = np.ceil((high - low + 0.06 * side) / pixel).astype(int).tolist()
        return cls(axes, np.array([low[0] - 0.03 * side, high[1] + 0.03 * side]), pixel, width, height)

    def place(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels [N, 2] and heights [N]."""
        x, y, z = self.axes @ xyz.T
        return np.stack([x - self.top_left[0], self.top_left[1] - y]).T / self.pixel, z

    def draw(self, xyz: np.ndarray, rgb: np.ndarray) -> np.ndarray:
        return splat(*self.place(xyz), rgb, self.width, self.height)

    def coverage(self, xyz: np.ndarray, views: np.ndarray, cameras: np.ndarray, is_weak: np.ndarray) -> np.ndarray:
        colours = np.array(list(COVERAGE.values()), np.uint8).take(views.clip(2, max(COVERAGE)) - 2, axis=0)
        image = cv2.medianBlur(self.draw(xyz, colours), 3)
        radius = round(np.clip(0.15 * max(self.width, self.height) / np.sqrt(len(cameras)), 1, self.width / 120 + 2))
        spots = self.place(cameras)[0].astype(int)
        for colour, chosen in ((CAMERA, ~is_weak), (WEAK_CAMERA, is_weak)):
            for spot in spots[chosen].tolist():
                cv2.circle(image, spot, radius + 1, BACKGROUND, -1, cv2.LINE_AA)
                cv2.circle(image, spot, radius, colour, -1, cv2.LINE_AA)
        return image


class ViewPictures(NamedTuple):
    photo: np.ndarray | None  # None if it can no longer be read
    depth: np.ndarray
    normal: np.ndarray
    confidence: np.ndarray
    depth_range: tuple[float, float]  # of the colours, from red to blue


def view_pictures(result: Result, view: StoredView) -> ViewPictures:
    camera, file = view.camera, MapFile(StoredObject.open(result.location / view.path))
    step = -(-max(camera.width, camera.height) // _THUMBNAIL_SIDE)
    small = np.zeros((-(-camera.height // step), -(-camera.width // step), 5), np.float32)
    for window in split_into_tiles(camera.width, camera.height, 2048):
        part, (top, left) = file.read(window), (-(-window.y // step), -(-window.x // step))
        at = np.s_[-window.y % step :: step, -window.x % step :: step]
        values = np.dstack([part.depth[at], part.confidence[at], part.normal[at]])
        small[top : top + len(values), left : left + values.shape[1]] = values
    depth, confidence, normal = small[..., 0], small[..., 1], small[..., 2:]
    trusted = depth[(depth > 0) & (confidence >= np.median(confidence))]
    near, far = np.quantile(trusted, [0.01, 0.99]).tolist() if trusted.size else (0.0, 0.0)
    try:
        photo = load_photo(view.view, max(depth.shape)).rgb
    except PhotoError:
        photo = None
    known = (depth > 0)[..., None]
    return ViewPictures(
        photo,
        _coloured((far - depth) / (far - near or 1), cv2.COLORMAP_TURBO) * known,
        (127.5 + 127 * normal * (1, -1, -1)).astype(np.uint8) * known,
        _coloured(confidence, cv2.COLORMAP_VIRIDIS),
        (near, far),
    )


def as_jpeg(rgb: np.ndarray, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _coloured(shares: np.ndarray, colour_map: int) -> np.ndarray:
    return cv2.applyColorMap((255 * shares.clip(0, 1)).astype(np.uint8), colour_map)[..., ::-1]

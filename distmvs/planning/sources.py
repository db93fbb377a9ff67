"""Chooses a view's sources and fusion neighbours from the sparse points that it shares with other views."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from distmvs.config.stages import PlanConfig
from distmvs.geometry import Camera
from distmvs.scene.scene import Scene

GRID = 20  # one point stands for each cell of a GRID x GRID division of the photo
MAX_CANDIDATES = 48
UNTRACKED_WEIGHT = 0.35  # a point in a view's frame but not in its tracks may well be hidden there
MIN_PARALLAX = 1.0  # pixels; below it, two views are one viewpoint
COVERED_DECAY = 0.45  # what a point is still worth after one ideal source sees it
MIN_GAIN = 0.02  # of the best source's; weaker sources cost time and add nothing

# How much a triangulation angle in degrees is worth: small ones fix depth poorly, large ones match poorly.
ANGLES = (0, 1, 4, 9, 25, 40, 60, 100)
ANGLE_WORTH = (0, 0.04, 0.45, 1, 1, 0.6, 0.2, 0)


class Covisibility:
    """Which views see which points, in both directions."""

    def __init__(self, scene: Scene) -> None:
        points = scene.points
        self.xyz = points.xyz
        self.cameras = [view.camera for view in scene.views]
        seen = (np.ones(len(points.point_index), bool), (points.point_index, points.view_index))
        self._views_by_point = sparse.csr_array(seen, shape=(len(points.xyz), len(scene.views)))
        self._points_by_view = self._views_by_point.tocsc()
        self.centres = np.array([camera.centre for camera in self.cameras])  # [V, 3]
        self.rotations = np.array([camera.rotation for camera in self.cameras])  # [V, 3, 3]
        self.frames = np.array([(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in self.cameras])  # [V, 6]

    def points_of(self, view: int) -> np.ndarray:
        """Indices into `xyz`."""
        starts = self._points_by_view.indptr
        return self._points_by_view.indices[starts[view] : starts[view + 1]]

    def observers_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each observation of these points: the position in `points`, and the view."""
        rows = self._views_by_point[points]
        return np.repeat(np.arange(len(points)), np.diff(rows.indptr)), rows.indices


@dataclass(frozen=True)
class Choice:
    sources: list[int]  # views to match against, best first; empty if nothing overlaps
    neighbours: list[int]  # views to check against in fusion: the sources, then more
    angle: float  # the median triangulation angle with the best two sources, in degrees


def choose_sources(view: int, covisibility: Covisibility, config: PlanConfig) -> Choice:
    """Greedily, each next view being the one that best covers the parts of the photo that others have not."""
    camera = covisibility.cameras[view]
    points = _spread_over_photo(covisibility.points_of(view), covisibility.xyz, camera)
    positions, observers = covisibility.observers_of(points)
    others = observers != view
    candidates, rows, shared = np.unique(observers[others], return_inverse=True, return_counts=True)
    tracked = np.zeros((len(candidates), len(points)), bool)
    tracked[rows, positions[others]] = True
    most_shared = np.argsort(-shared, kind="stable")[:MAX_CANDIDATES]
    candidates, tracked = candidates[most_shared], tracked[most_shared]
    if not len(candidates):
        return Choice([], [], 0.0)

    worth, angles = _worth(covisibility, view, candidates, covisibility.xyz[points], tracked)  # [C, P]
    same_spot = MIN_PARALLAX * np.median(camera.project(covisibility.xyz[points])[1]) / camera.focal
    need = np.ones(len(points))
    best_gain = worth.sum(1).max()
    chosen: list[int] = []
    useful = 0
    while len(chosen) < max(config.sources, config.neighbours) and (gains := worth @ need).max() > 0:
        # Rounded, so that views which tie by symmetry go by name, whatever the scene's origin and scale.
        pick = int(np.argmax(np.round(gains / gains.max(), 6)))
        chosen.append(pick)
        useful += bool(gains[pick] > MIN_GAIN * best_gain * need.mean())
        need *= COVERED_DECAY ** worth[pick]
        # A second photo from the same spot is no second opinion on the points that both show.
        spots = covisibility.centres[candidates]
        worth[np.ix_(np.linalg.norm(spots - spots[pick], axis=1) < same_spot, worth[pick] > 0)] = 0
    if not chosen:
        return Choice([], [], 0.0)
    views = candidates[chosen].tolist()
    angle = float(np.median(angles[chosen[:2]][tracked[chosen[:2]]]))
    return Choice(views[: min(useful, config.sources)], views[: config.neighbours], angle)


def _spread_over_photo(points: np.ndarray, xyz: np.ndarray, camera: Camera) -> np.ndarray:
    """The point nearest the middle of each grid cell, so that richly textured parts do not decide alone."""
    pixels, depth = camera.project(xyz[points])
    points, position = points[depth > 0], pixels[depth > 0] * GRID / (camera.width, camera.height)
    cell = np.floor(position.clip(0, GRID - 0.5))
    order = np.argsort(np.square(position - cell - 0.5).sum(1))
    return points[order[np.unique(cell[order] @ (1, GRID), return_index=True)[1]]]


def _worth(
    covisibility: Covisibility, view: int, candidates: np.ndarray, xyz: np.ndarray, tracked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each candidate is worth for each point, from 0 to 1, and the triangulation angle in degrees: [C, P]."""
    camera = covisibility.cameras[view]
    own_rays = xyz - camera.centre  # [P, 3]
    rays = xyz - covisibility.centres[candidates, None]  # [C, P, 3]
    own_range = np.linalg.norm(own_rays, axis=-1)
    ranges = np.sqrt(np.einsum("cpk,cpk->cp", rays, rays)).clip(1e-300)
    angles = np.arccos((np.einsum("cpk,pk->cp", rays, own_rays) / (ranges * own_range)).clip(-1, 1))

    x, y, z = np.moveaxis(rays @ covisibility.rotations[candidates].transpose(0, 2, 1), -1, 0)
    fx, fy, cx, cy, width, height = covisibility.frames[candidates].T[..., None]
    u, v = fx * x + cx * z, fy * y + cy * z
    in_frame = (z > 0) & (u > 0) & (u < width * z) & (v > 0) & (v < height * z)

    detail = (fx / ranges) / (camera.fx / own_range)  # the source's pixels to one of the view's
    scale_worth = (1.5 * np.minimum(detail, 1 / detail)).clip(0, 1) ** 2
    seen = np.where(tracked, 1, UNTRACKED_WEIGHT * in_frame) * (angles * camera.focal > MIN_PARALLAX)
    return seen * scale_worth * np.interp(np.degrees(angles), ANGLES, ANGLE_WORTH), np.degrees(angles)

"""The measures: DTU's accuracy and completeness, precision, recall and F1, and errors of depth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

MAX_QUERIES = 2_000_000  # means and shares are taken over at most this many points, drawn at random


@dataclass(frozen=True, eq=False)
class Surface:
    """A true surface, as points."""

    xyz: np.ndarray  # [N, 3]
    findable: np.ndarray  # [M, 3]: those that a reconstruction is asked to find
    normal: np.ndarray | None = None  # [N, 3], where each point stands for a flat disc ...
    radius: float = 0.0  # ... of this radius


class CloudScores(NamedTuple):
    accuracy: float | None  # mean distance from the cloud to the truth; None if no point is within `max_distance`
    completeness: float | None  # mean distance from the truth to the cloud
    precision: float  # percent of the cloud within `tolerance` of the truth
    recall: float  # percent of the truth within `tolerance` of the cloud
    f1: float


def score_cloud(cloud: np.ndarray, truth: Surface, tolerance: float, max_distance: float) -> CloudScores:
    """Each occupied voxel of half the tolerance counts once, so that dense patches weigh no more than others."""
    queries = _evenly(cloud, tolerance / 2)
    to_truth, nearest = _nearest(truth.xyz, queries, max_distance + truth.radius)
    if truth.normal is not None:
        near = np.flatnonzero(np.isfinite(to_truth))
        across = np.einsum("ij,ij->i", queries[near] - truth.xyz[nearest[near]], truth.normal[nearest[near]])
        along = np.sqrt(np.maximum(to_truth[near] ** 2 - across**2, 0))
        to_truth[near] = np.hypot(across, np.maximum(along - truth.radius, 0))
    to_cloud, _ = _nearest(cloud, _evenly(truth.findable, tolerance / 2), max_distance)
    precision, recall = (100 * float(np.mean(distances < tolerance)) for distances in (to_truth, to_cloud))
    accuracy, completeness = (_mean(distances[distances < max_distance]) for distances in (to_truth, to_cloud))
    return CloudScores(accuracy, completeness, precision, recall, 2 * precision * recall / (precision + recall or 1))


class DepthErrors:
    """Adds up, over views, the errors at the pixels that have a true depth."""

    SHARES = (0.005, 0.01, 0.05)

    def __init__(self) -> None:
        self._known = self._found = 0
        self._absolute = self._relative = 0.0
        self._within = np.zeros(len(self.SHARES))

    def add(self, found: np.ndarray, true: np.ndarray) -> None:
        """Maps of one shape, with 0 where there is no depth."""
        both = (true > 0) & (found > 0)
        error = np.abs(found[both].astype(np.float64) - true[both])
        relative = error / true[both]
        self._known += int(np.count_nonzero(true))
        self._found += len(error)
        self._absolute += float(error.sum())
        self._relative += float(relative.sum())
        self._within += [np.count_nonzero(relative < share) for share in self.SHARES]

    def as_json(self) -> dict[str, float | None]:
        """A pixel without a depth counts as a miss in the shares, and not at all in the means."""
        within = zip(self.SHARES, (100 * self._within / self._known).tolist(), strict=True)
        return {
            "depth_coverage": 100 * self._found / self._known,
            **{f"depth_within_{100 * share:g}_percent": value for share, value in within},
            "depth_mean_error": self._absolute / self._found if self._found else None,
            "depth_mean_relative_error": self._relative / self._found if self._found else None,
        }


def one_per_voxel(xyz: np.ndarray, size: float) -> np.ndarray:
    """The indices of a point from each occupied voxel, drawn at random."""
    order = np.random.default_rng(0).permutation(len(xyz))
    voxels = np.floor(xyz / size).astype(np.int64)
    keys = voxels @ np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 1])  # a hash, for any extent
    return np.sort(order[np.unique(keys[order], return_index=True)[1]])


def _evenly(xyz: np.ndarray, size: float) -> np.ndarray:
    chosen = one_per_voxel(xyz, size)
    return xyz[chosen[np.random.default_rng(0).random(len(chosen)) * len(chosen) < MAX_QUERIES]]


def _nearest(points: np.ndarray, queries: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    tree = KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query(queries, distance_upper_bound=reach, workers=-1)


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None

"""What every kind of training data is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distmvs.cache import ByteCache
from distmvs.geometry import Camera

CACHE_BYTES = 2 << 30
_CANDIDATES = 6  # a reference's best neighbours, from which its sources are drawn

_decoded = ByteCache(CACHE_BYTES)


@dataclass(frozen=True, eq=False)
class TrainingView:
    rgb: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] float32, 0 where unknown
    camera: Camera

    @property
    def nbytes(self) -> int:
        return self.rgb.nbytes + self.depth.nbytes


class TrainingSet(Protocol):
    working_set: int  # how many of its items are cheap to draw from at a time

    def __len__(self) -> int: ...

    def draw(self, index: int, sources: int, rng: np.random.Generator) -> Sequence[TrainingView]:
        """An item's reference, then so many views that overlap it. They repeat if there are too few."""


@dataclass(frozen=True, eq=False)
class Item:
    """A view of a scene."""

    read: Callable[[], TrainingView]
    neighbours: Sequence[str]  # keys of items, best first
    pixels: int


class ViewSet:
    """Views that are decoded when first drawn and then cached, since that takes longer than a step."""

    def __init__(self, items: dict[str, Item]) -> None:
        self._items = items
        neighbours = {key: [other for other in item.neighbours if other in items] for key, item in items.items()}
        self._groups = [(key, others) for key, others in neighbours.items() if others]
        sizes = [7 * item.pixels for item in items.values()]  # three bytes of colour, four of depth
        fits = sum(sizes) <= CACHE_BYTES
        self.working_set = len(items) if fits else max(CACHE_BYTES // (max(sizes) * (_CANDIDATES + 2)), 2)

    def __len__(self) -> int:
        return len(self._groups)

    def draw(self, index: int, sources: int, rng: np.random.Generator) -> Sequence[TrainingView]:
        reference, others = self._groups[index]
        chosen = np.resize(rng.permutation(min(len(others), max(sources, _CANDIDATES))), sources)
        items = (self._items[key] for key in (reference, *(others[i] for i in chosen)))
        return [_decoded.get(item, item.read) for item in items]


def transfer(
    start: Camera, end: Camera, x: np.ndarray, y: np.ndarray, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels at depths in one camera to their x, y and depth in another, in float32. Points behind it land outside."""
    u, v, z = ((m[0] * x + (m[1] * y + m[2])) * depth + m[3] for m in end.warp_from(start).astype(np.float32))
    ahead = z > 0
    u, v = (np.divide(w, z, out=np.full_like(z, -9), where=ahead) for w in (u, v))
    return u, v, z

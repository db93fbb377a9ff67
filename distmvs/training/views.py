"""What every kind of training data is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distmvs.cache import ByteCache
from distmvs.geometry import Camera

_decoded = ByteCache(2 << 30)


@dataclass(frozen=True, eq=False)
class TrainingView:
    rgb: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] float32, 0 where unknown
    camera: Camera

    @property
    def nbytes(self) -> int:
        return self.rgb.nbytes + self.depth.nbytes


class TrainingSet(Protocol):
    def __len__(self) -> int: ...

    def draw(self, index: int, sources: int, rng: np.random.Generator) -> Sequence[TrainingView]:
        """An item's reference, then so many views that overlap it. They repeat if there are too few."""


@dataclass(frozen=True, eq=False)
class Item:
    """A view of a scene, read when it is first drawn."""

    read: Callable[[np.random.Generator], TrainingView]
    neighbours: Sequence[int]  # indices of items, best first


class ViewSet:
    """Views with ranked neighbours. Sources are drawn from the best few."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.references = [item for item in items if item.neighbours]

    def __len__(self) -> int:
        return len(self.references)

    def draw(self, index: int, sources: int, rng: np.random.Generator) -> Sequence[TrainingView]:
        reference = self.references[index]
        chosen = np.resize(rng.permutation(reference.neighbours[: sources + 3]), sources)
        seed = rng.integers(2**32)  # shared, so that all views make the same choice, such as of the lighting
        return [item.read(np.random.default_rng(seed)) for item in (reference, *(self.items[i] for i in chosen))]


def remembered(key: object, read: Callable[[], TrainingView]) -> TrainingView:
    """Decoding a photo takes longer than training on a crop of it."""
    return _decoded.get(key, read)

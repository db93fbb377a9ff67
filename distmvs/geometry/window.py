"""Rectangles of pixels."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple


class Window(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, for indexing an image."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def grown(self, halo: int) -> Window:
        return Window(self.x - halo, self.y - halo, self.width + 2 * halo, self.height + 2 * halo)

    def intersection(self, other: Window) -> Window:
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Window(x, y, max(right - x, 0), max(bottom - y, 0))

    def relative_to(self, outer: Window) -> Window:
        return Window(self.x - outer.x, self.y - outer.y, self.width, self.height)


def split_into_tiles(width: int, height: int, size: int) -> list[Window]:
    """The fewest tiles of nearly equal shape, at most `size` pixels a side, row by row."""

    def edges(length: int) -> list[int]:
        count = -(-length // size)
        return [length * index // count for index in range(count + 1)]

    return [
        Window(left, top, right - left, bottom - top)
        for top, bottom in pairwise(edges(height))
        for left, right in pairwise(edges(width))
    ]

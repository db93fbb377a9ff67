"""Sorts any number of points into an octree whose every level is an even sample, in bounded memory.

Each node is divided into voxels. Down to any level, the tree holds one point of each of that level's voxels:
the first in Morton order. So a point's level follows from the point before it, and one sorted pass finds them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distmvs.export.laz import COMPACT
from distmvs.export.workers import Workers
from distmvs.store.points import POSITION

MAX_VOXEL_BITS = 7  # a node has at most 128 voxels a side
MAX_POINTS_IN_MEMORY = 3_000_000

_CODE_BITS = 21  # per axis, in a 64-bit Morton code
_SPREAD = np.sum([(np.arange(1 << 11) >> bit & 1) << 3 * bit for bit in range(11)], axis=0)
_WHOLE_ROW = np.dtype((np.void, COMPACT.itemsize))  # NumPy copies these faster than rows with fields


class Key(NamedTuple):
    level: int
    x: int
    y: int
    z: int

    def below(self, code: int, levels: int = 1) -> Key:
        """The descendant with this Morton code."""
        steps = (sum((code >> 3 * bit + axis & 1) << bit for bit in range(levels)) for axis in range(3))
        return Key(self.level + levels, *(own << levels | step for own, step in zip(self[1:], steps, strict=True)))

    def above(self, level: int) -> Key:
        return Key(level, *(own >> self.level - level for own in self[1:]))


Node = tuple[Key, np.ndarray]


class Octree:
    """Over rows of COMPACT whose coordinates have `bits` bits. `scratch` is a folder for those that wait."""

    def __init__(self, bits: int, scratch: Path, workers: Workers) -> None:
        self._bits, self._scratch, self._workers = max(bits, MAX_VOXEL_BITS), scratch, workers
        self._occupied = np.zeros(8**MAX_VOXEL_BITS, bool)
        self._count = 0
        self._previous: np.ndarray | None = None
        self._open: dict[Key, list[np.ndarray]] = {}  # nodes above the pile at hand
        self.voxel_bits = MAX_VOXEL_BITS

    @property
    def side(self) -> int:
        return 1 << self._bits

    def nodes(self, batches: Iterable[np.ndarray], most_points: int) -> Iterator[Node]:
        """Every node that holds points."""
        root = Key(0, 0, 0, 0)
        piles = self._divide(root, self._counted(batches), most_points)
        self.voxel_bits = self._choose_voxels()
        for key, file in self._workers.track("Octree", piles, len(piles)):
            yield from self._close(key)
            yield from self._sort(key, np.fromfile(file, COMPACT))
            file.unlink()
        yield from self._close(None)

    def _counted(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for rows in batches:
            self._occupied[_morton(rows, self._bits, MAX_VOXEL_BITS)] = True
            self._count += len(rows)
            yield rows

    def _choose_voxels(self) -> int:
        """The finest that leave the top level under a twentieth of the points, and a quick download."""
        for bits in range(MAX_VOXEL_BITS, 0, -1):
            if self._occupied.reshape(8**bits, -1).any(axis=1).sum() <= min(self._count / 20, 200_000):
                return bits
        return 0

    def _divide(self, key: Key, batches: Iterable[np.ndarray], count: int) -> list[tuple[Key, Path]]:
        """Files in Morton order, each of one node's points and small enough to sort."""
        bits = self._bits - key.level
        crowding = math.ceil(math.log(count / MAX_POINTS_IN_MEMORY, 4)) + 1 if count > MAX_POINTS_IN_MEMORY else 0
        levels = min(max(crowding, bits - _CODE_BITS), 5, bits)
        files: dict[int, Path] = {}
        for rows in batches:
            codes = _morton(rows, bits, levels).astype(np.uint16)
            ordered, counts = _take(rows, np.argsort(codes, kind="stable")), np.bincount(codes)
            ends = np.cumsum(counts)
            for code in np.flatnonzero(counts).tolist():
                name = "-".join(map(str, key.below(code, levels)))
                with files.setdefault(code, self._scratch / name).open("ab") as file:
                    file.write(ordered[ends[code] - counts[code] : ends[code]].view(np.uint8).data)
        piles = []
        for code, path in sorted(files.items()):
            child, held = key.below(code, levels), path.stat().st_size // COMPACT.itemsize
            if bits > levels and (held > MAX_POINTS_IN_MEMORY or bits - levels > _CODE_BITS):
                piles += self._divide(child, _batches_in(path, held), held)
                path.unlink()
            else:
                piles.append((child, path))
        return piles

    def _sort(self, key: Key, rows: np.ndarray) -> Iterator[Node]:
        bits = self._bits - key.level
        codes = _morton(rows, bits, bits)
        order = np.argsort(codes)
        rows, codes = _take(rows, order), codes[order]
        levels = self._levels(rows)
        for level in range(key.level):
            if (mine := np.flatnonzero(levels == level)).size:
                self._open.setdefault(key.above(level), []).append(_take(rows, mine))

        def descend(node: Key, left: np.ndarray) -> Iterator[Node]:
            """`left` are the indices of the points in this node that no node above has taken."""
            below = self._bits - node.level
            is_leaf = below <= self.voxel_bits or (node.level > 0 and len(left) <= 2 * 4**self.voxel_bits)
            mine = is_leaf | (levels[left] == node.level)
            if mine.any():
                yield node, _take(rows, left[mine])
            if (left := left[~mine]).size:
                octants = codes[left] >> 3 * (below - 1) & 7
                for octant, part in enumerate(np.split(left, np.searchsorted(octants, range(1, 8)))):
                    yield from descend(node.below(octant), part)

        yield from descend(key, np.flatnonzero(levels >= key.level))

    def _levels(self, rows: np.ndarray) -> np.ndarray:
        """For sorted rows, the first level at which each lies in another voxel than the one before it."""
        changed = np.zeros(len(rows), np.int32)
        for name in POSITION:
            values = np.ascontiguousarray(rows[name])
            changed[1:] |= values[1:] ^ values[:-1]
            changed[0] |= self.side - 1 if self._previous is None else values[0] ^ self._previous[name][0]
        self._previous = rows[-1:].copy()
        return np.maximum(self._bits + 1 - self.voxel_bits - np.frexp(changed)[1], 0).astype(np.int8)

    def _close(self, pile: Key | None) -> Iterator[Node]:
        """The open nodes that neither this pile nor any later one lies in."""
        for key in list(self._open):
            if pile is None or pile.level <= key.level or pile.above(key.level) != key:
                yield key, np.concatenate(self._open.pop(key))


def _morton(rows: np.ndarray, bits: int, levels: int) -> np.ndarray:
    """Codes [N] int64 from the highest `levels` of the coordinates' lowest `bits`."""
    codes = np.zeros(len(rows), np.int64)
    for axis, name in enumerate(POSITION):
        steps, spread = rows[name] >> bits - levels & (1 << levels) - 1, _SPREAD << axis
        codes |= spread.take(steps & 2047)
        if levels > 11:
            codes |= spread.take(steps >> 11) << 33
    return codes


def _take(rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return rows.view(_WHOLE_ROW).take(indices).view(COMPACT)


def _batches_in(path: Path, count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, MAX_POINTS_IN_MEMORY):
        yield np.fromfile(path, COMPACT, MAX_POINTS_IN_MEMORY, offset=start * COMPACT.itemsize)

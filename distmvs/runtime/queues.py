"""Steps that are ready, shared out so that each worker has a stretch of neighbouring views."""

from __future__ import annotations

import heapq
from itertools import count

from distmvs.runtime.graph import Node
from distmvs.runtime.steps import Stage

# Later stages go first: what they read is still in the worker's cache, and they complete the result.
_RANKS = {Stage.REDUCE: 0, Stage.CHECK: 1, Stage.REFINE: 2, Stage.ESTIMATE: 3}
_NOBODY = -1
_BLOCK = 32  # views in a row, which go to whoever has had one of them

_Item = tuple[int, int, int, Node]  # rank, position, serial number


class Territories:
    """Every view belongs to one worker, which gets all its steps. A worker with none takes half of another's."""

    def __init__(self) -> None:
        self._heaps: dict[int, list[_Item]] = {_NOBODY: []}
        self._owners: dict[int, int] = {}  # by position
        self._block_owners: dict[int, int] = {}
        self._serial = count()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add_worker(self, worker: int) -> None:
        self._heaps[worker] = []

    def remove_worker(self, worker: int) -> None:
        for item in self._heaps.pop(worker, []):
            heapq.heappush(self._heaps[_NOBODY], item)

    def push(self, node: Node) -> None:
        owner = self._owners.get(node.position, self._block_owners.get(node.position // _BLOCK, _NOBODY))
        heap = self._heaps.get(owner, self._heaps[_NOBODY])
        heapq.heappush(heap, (_RANKS[node.stage], node.position, next(self._serial), node))
        self._size += 1

    def has_own(self, worker: int) -> bool:
        return bool(self._heaps[worker])

    def pop(self, worker: int) -> Node:
        """One of its own."""
        self._size -= 1
        return heapq.heappop(self._heaps[worker])[-1]

    def take_over(self, worker: int, least: int) -> bool:
        """All that nobody has, or else the far half of the longest queue if that holds at least so many."""
        other = _NOBODY if self._heaps[_NOBODY] else max(self._heaps, key=lambda key: len(self._heaps[key]))
        if other != _NOBODY and len(self._heaps[other]) < least:
            return False
        items = sorted(self._heaps[other], key=lambda item: item[1:3])
        kept = 0 if other == _NOBODY else len(items) // 2
        self._heaps[other], self._heaps[worker] = sorted(items[:kept]), sorted(items[kept:])
        self._owners.update((position, worker) for _, position, _, _ in items[kept:])
        self._block_owners.update((position // _BLOCK, worker) for _, position, _, _ in items[kept:])
        return True

"""An order of work in which views that share photos follow each other."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from distmvs.planning.task import ViewTask

PATCH_SIZE = 24  # views; about as many photos as an actor's cache holds


def in_work_order(tasks: Sequence[ViewTask]) -> tuple[ViewTask, ...]:
    """The graph of views and sources, halved again and again.

    Any stretch of the order is then a compact area, so an actor reuses the photos that it has fetched, and a view's
    sources get their first maps soon after it does.
    """
    numbers = {task.name: index for index, task in enumerate(tasks)}
    pairs = [(index, numbers[name]) for index, task in enumerate(tasks) for name in task.sources if name in numbers]
    links = sparse.csr_array((np.ones(len(pairs)), np.array(pairs, np.int32).reshape(-1, 2).T), shape=(len(tasks),) * 2)
    return tuple(tasks[index] for index in _ordered(np.arange(len(tasks)), links + links.T))


def _ordered(views: np.ndarray, links: sparse.csr_array) -> Iterator[int]:
    """`links` [V, V] is among `views` [V]."""
    if len(views) <= PATCH_SIZE:
        yield from views.tolist()
        return
    count, labels = csgraph.connected_components(links, directed=False)
    if count > 1:
        order = np.argsort(labels, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    else:
        parts = np.array_split(_from_end_to_end(links), 2)
    for part in parts:
        yield from _ordered(views[part], links[part][:, part]) if len(part) > PATCH_SIZE else views[part].tolist()


def _from_end_to_end(links: sparse.csr_array) -> np.ndarray:
    """A connected graph's nodes, along the line between two far ends, from the end nearer to the first node."""

    def hops_from(node: np.integer | int) -> np.ndarray:
        return csgraph.dijkstra(links, unweighted=True, indices=node)

    from_last = hops_from(hops_from(0).argmax())
    return np.argsort(hops_from(from_last.argmax()) - from_last, kind="stable")

"""Where an export's tasks run, and how far they are."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from distmvs.cores import usable_cores

T = TypeVar("T")
R = TypeVar("R")

# Like `map`: results in order, and only a few made ahead of their use. The function and its items can be pickled.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_MAX_THREADS = 8  # each holds a task's points in memory
_SECONDS_BETWEEN_LINES = 5.0


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    count = min(usable_cores(), _MAX_THREADS)
    with ThreadPoolExecutor(count) as threads:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(threads.submit(function, item))
            if len(running) > count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@dataclass(frozen=True)
class Workers:
    map: Map = thread_map
    show_progress: bool = False

    def run(self, label: str, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        return self.track(label, self.map(function, items), len(items))

    def track(self, label: str, steps: Iterable[R], total: int) -> Iterable[R]:
        """A bar on a terminal, and elsewhere a line every few seconds."""
        if not self.show_progress:
            return steps
        if not sys.stderr.isatty():
            return _with_lines(label, steps, total)
        from rich.console import Console
        from rich.progress import track

        return track(steps, label, total, console=Console(stderr=True), transient=True)


def _with_lines(label: str, steps: Iterable[R], total: int) -> Iterator[R]:
    start = shown = time.monotonic()
    for done, step in enumerate(steps, start=1):
        yield step
        now = time.monotonic()
        if done == total or now - shown > _SECONDS_BETWEEN_LINES:
            left, shown = timedelta(seconds=round((now - start) / done * (total - done))), now
            print(f"{label}: {done}/{total}" + (f", {left} left" if done < total else ""), file=sys.stderr)

"""An ordered map on Ray tasks, for work outside a run's own steps, such as exports."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distmvs.config.runtime import RuntimeConfig
from distmvs.errors import DistmvsError
from distmvs.runtime import session

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_TASKS_PER_CPU = 2
_OBJECT_STORE_BYTES = 1 << 30  # results do travel through it here; it takes memory only as it fills


@contextmanager
def ray_map(settings: RuntimeConfig) -> Iterator[Map]:
    """Yields `map(function, items)`, which takes a core for each call. Ray starts at its first use, if at all."""
    if settings.in_process:
        yield map
        return
    with ExitStack() as stack:

        def mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            stack.enter_context(session.connected(settings.address, object_store_memory=_OBJECT_STORE_BYTES))
            return map_on_ray(function, items)

        yield mapped


def map_on_ray(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """On the Ray that is connected. Only a few calls per CPU are in flight, so results do not pile up."""
    import ray

    call, shared = ray.remote(_call), ray.put(function)
    most = max(int(ray.cluster_resources().get("CPU", 0)), 1) * _TASKS_PER_CPU
    in_flight: deque[Any] = deque()

    def oldest() -> Any:
        result, error = ray.get(in_flight.popleft())
        if error:
            raise error
        return result

    try:
        for item in items:
            in_flight.append(call.remote(shared, item))
            if len(in_flight) >= most:
                yield oldest()
        while in_flight:
            yield oldest()
    finally:
        if ray.is_initialized():
            for reference in in_flight:
                ray.cancel(reference)


def _call(function: Callable[[Any], Any], item: Any) -> tuple[Any, DistmvsError | None]:
    """A known failure comes back as it is, without Ray's traceback around it."""
    try:
        return function(item), None
    except DistmvsError as error:
        return None, error

"""An order of work in which views that share photos follow each other."""

import heapq
from collections.abc import Sequence

from distmvs.planning.task import ViewTask

PATCH_SIZE = 24  # views; about as many photos as an actor's cache holds


def in_work_order(tasks: Sequence[ViewTask]) -> tuple[ViewTask, ...]:
    """Compact patches of the view graph, each begun at the oldest part of the edge of those before it.

    Within a patch, the next view is the one most linked to it. So photos are reused while they are cached, and a
    view's sources get their first maps soon after it does.
    """
    by_name = {task.name: task for task in tasks}
    links: dict[str, list[str]] = {name: [] for name in by_name}
    for task in tasks:
        for source in task.sources:
            if source in links:
                links[task.name].append(source)
                links[source].append(task.name)

    done: dict[str, ViewTask] = {}
    for first in sorted(by_name, key=lambda name: (len(links[name]), name)):  # corners and ends have fewest links
        edge = [first]
        for seed in edge:  # grows as patches are made
            pull: dict[str, int] = {}
            queue, room = [(0, seed)], PATCH_SIZE
            while queue and room:
                name = heapq.heappop(queue)[1]
                if name in done:
                    continue
                done[name], room = by_name[name], room - 1
                for other in links[name]:
                    if other not in done:
                        pull[other] = pull.get(other, 0) + 1
                        heapq.heappush(queue, (-pull[other], other))
            edge += [name for name in pull if name not in done]
    return tuple(done.values())

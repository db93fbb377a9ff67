"""The real graph and scheduler against pretended workers, on a pretended clock."""

import random
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

from distmvs.config import Config
from distmvs.runtime.pool import Joined, Leaving, Lost, Returned, Role, Shape
from distmvs.runtime.progress import Progress
from distmvs.runtime.scheduler import Scheduler
from distmvs.runtime.steps import Check, Estimate, Reduce, Refine

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks.scale.pretend_city import pretend, survey_graph


class PretendPool:
    uses_gpus = False

    def __init__(self, workers, seed=0, upsets=0.0, seconds=lambda step: 1.0, compiling=False):
        self.now, self.sent, self.done, self.released, self.demands = 0.0, [], [], [], []
        self._most, self._rng, self._upsets, self._seconds = workers, random.Random(seed), upsets, seconds
        self._calls, self._ids, self._events, self._compiling = {}, count(), [], compiling

    def adjust(self, demands):
        self.demands.append(demands[Role.CPU])
        while len(self._calls) < min(self._most, demands[Role.CPU].now):
            self._calls[worker := next(self._ids)] = []
            self._events.append(Joined(worker, Shape(1), self._compiling))

    def submit(self, worker, step, frugal):
        self.sent.append((worker, step))
        self._calls[worker].append((self.now + self._seconds(step) * self._rng.uniform(0.5, 1.5), step))

    def events(self, timeout):
        self.now += timeout
        events, self._events = self._events, []
        for worker, calls in list(self._calls.items()):
            if self._rng.random() < self._upsets:
                events.append(self._rng.choice([Leaving(worker), Lost(worker, None), Lost(worker, "crashed")]))
                if isinstance(events[-1], Lost):
                    del self._calls[worker]
                    continue
            for call in [call for call in calls if call[0] <= self.now]:
                calls.remove(call)
                self.done.append(call[1])
                events.append(Returned(worker, call[1].path, pretend(call[1])))
        return events

    def release(self, worker):
        self.released.append(worker)
        del self._calls[worker]
        return True


def run(pool, views, **settings):
    graph, progress = survey_graph(views), Progress(lambda _: None, 0, lambda: pool.now)
    progress.counts = graph.counts
    assert not Scheduler(pool, Config(runtime=settings), progress, lambda: pool.now).run(graph)
    assert graph.counts.stored == graph.counts.needed
    return graph


@pytest.mark.parametrize("seed", range(5))
def test_whatever_becomes_of_workers_each_step_is_done_once_and_after_its_inputs(seed):
    pool = PretendPool(6, seed, upsets=0.01)
    graph, stored = run(pool, 200), set()
    for step in pool.done:
        match step:
            case Refine():
                assert {step.first, *step.source_firsts} <= stored
            case Check():
                assert {step.own.path, *(ref.path for ref, _ in step.neighbours)} <= stored
            case Reduce():
                assert {path for path, _ in step.pieces} <= stored
        assert step.path not in stored
        stored.add(step.path)
    assert len(pool.sent) > len(pool.done)
    assert {step.path for step in pool.done if isinstance(step, Reduce)} == set(graph.result_paths()[200:])


def test_neighbouring_views_share_a_worker_and_none_idles():
    pool = PretendPool(4)
    run(pool, 1200)
    matching = [(worker, step) for worker, step in pool.sent if isinstance(step, Estimate | Refine)]
    assert len({(worker, view.name) for worker, step in matching for view in step.sources}) < 1.7 * 1200
    assert pool.now < 1.2 * len(pool.done) / (4 * Shape(1).slots)
    assert min(Counter(worker for worker, _ in pool.sent).values()) > 0.22 * len(pool.sent)


def test_a_region_is_fused_while_depth_goes_on():
    pool = PretendPool(2)
    run(pool, 1200)
    kinds = [type(step) for step in pool.done]
    assert kinds[: kinds.index(Reduce)].count(Estimate) < 600


def test_the_pool_stays_between_its_limits():
    pool = PretendPool(100, seconds=lambda step: 3.0)
    run(pool, 300, min_actors=2, max_actors=5)
    assert len({worker for worker, _ in pool.sent}) == 5
    assert (pool.demands[0].ahead, pool.demands[-1].ahead) == (5, 2)


@pytest.mark.parametrize("compiling", [True, False])
def test_compiling_is_no_hang(compiling):
    pool = PretendPool(1, seconds=lambda step: 60.0 if len(pool.sent) == 1 else 1.0, compiling=compiling)
    run(pool, 12, hang_seconds=2)
    assert bool(pool.released) != compiling

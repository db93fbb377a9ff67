"""Actors that crash or hang, and nodes that come and go."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from rig.nodes import local_nodes
from rig.results import same_points

import distmvs
from distmvs.runtime.parallel import ray_map
from distmvs.runtime.session import connected

VIEW = "view_00002.jpg"


@pytest.fixture(scope="module")
def cluster():
    with local_nodes() as nodes, connected(nodes.address):
        yield nodes


@pytest.fixture
def nodes(cluster):
    """A cluster with only its head."""
    yield cluster
    for node in list(cluster.workers):
        cluster.kill(node)
    wait_for(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)


def wait_for(condition, run=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        assert not (run and run.done()), run.result()
        time.sleep(0.02)


def demand(nodes):
    """What Ray's autoscaler would be asked to make room for."""
    counts = Counter()
    for request in get_cluster_resource_state(nodes.head.get_gcs_client()).pending_resource_requests:
        counts.update(dict.fromkeys(request.request.resources_bundle.items(), request.count))
    return counts


def test_crashes_hangs_and_lack_of_memory_cost_only_time(nodes, small_town, clean_run, watched, tmp_path):
    nodes.add(cpus=2)
    faults = {
        ("Estimate", "view_00001.jpg"): (MemoryError(), 1),
        ("Estimate", "view_00006.jpg"): (RuntimeError("CUDA out of memory"), 1),
        ("Refine", VIEW): ("crash", 1),
        ("Refine", "view_00007.jpg"): ("hang", 1),
    }
    result = watched(small_town, tmp_path / "out", {"runtime.hang_seconds": 3}, on_ray=True, faults=faults)
    assert same_points(result, clean_run)
    assert not result.left_out
    for step, view in faults:
        assert [line["frugal"] for line in watched.steps(step) if line["view"] == view][:2] == [False, True]


def test_a_view_that_always_crashes_is_left_out_alone(nodes, small_town, watched, tmp_path):
    nodes.add(cpus=2)
    faults = {("Estimate", VIEW): ("crash", 99)}
    result = watched(small_town, tmp_path / "out", {"runtime.attempts": 2}, on_ray=True, faults=faults)
    assert list(result.left_out) == [VIEW]
    assert "crashed its worker" in result.left_out[VIEW]
    assert len(result.views) == 7


def test_nodes_join_drain_and_die(nodes, small_town, clean_run, watched, tmp_path):
    def used(node):
        return [line for line in watched.steps() if line["node"] == node.node_id]

    with ThreadPoolExecutor() as threads:
        run = threads.submit(watched, small_town, tmp_path / "out", on_ray=True, pause=1.0)
        first = nodes.add()
        wait_for(lambda: used(first), run)
        nodes.drain(first)
        wait_for(lambda: not nodes.actors(first), run)
        second, third = nodes.add(), nodes.add()
        wait_for(lambda: used(second), run)
        nodes.kill(second)
        assert same_points(run.result(), clean_run)
    assert used(third)
    drained = [line["path"] for line in used(first)]
    assert len([line for line in watched.steps() if line["path"] in drained]) == len(drained)


def test_gpus_do_depth_and_are_released_while_cpus_fuse(nodes, small_town, clean_run, watched, tmp_path):
    settings = {"runtime.gpus_per_actor": 0.5, "runtime.min_actors": 2}
    with ThreadPoolExecutor() as threads:
        run = threads.submit(watched, small_town, tmp_path / "out", settings, on_ray=True, pause=0.3)
        wait_for(lambda: demand(nodes) == {("GPU", 0.5): 2, ("CPU", 1): 2}, run)
        gpu_node = nodes.add(cpus=0, gpus=1)
        wait_for(lambda: len(nodes.actors(gpu_node)) == 2, run)
        wait_for(lambda: len(watched.steps("Refine")) == 8 and not nodes.actors(gpu_node), run)
        wait_for(lambda: demand(nodes) == {("CPU", 1): 2}, run)
        cpu_node = nodes.add(cpus=1)
        assert same_points(run.result(), clean_run)
    assert {(line["node"], line["gpus"]) for line in watched.steps("Estimate", "Refine")} == {(gpu_node.node_id, 0.5)}
    assert {(line["node"], line["gpus"]) for line in watched.steps("Check", "Reduce")} == {(cpu_node.node_id, 0)}
    wait_for(lambda: not demand(nodes))


def test_gpus_that_never_come_get_an_explanation(nodes, small_town, tmp_path):
    with pytest.raises(distmvs.DistmvsError, match="1 free GPU on one node; the cluster has 0"):
        distmvs.reconstruct(small_town, tmp_path / "out", {"runtime.gpus_per_actor": 1, "runtime.wait_seconds": 0.5})


def test_a_folder_that_a_node_cannot_see_is_refused(nodes, small_town):
    nodes.add()
    with pytest.raises(distmvs.InputError, match="not the same folder on every node"):
        distmvs.reconstruct(small_town, "memory://only-the-driver-sees-this")


def test_two_drivers_share_one_folder(nodes, small_town, clean_run, tmp_path):
    nodes.add(cpus=1)
    start = threading.Barrier(2)

    def run(settings):
        start.wait()
        return distmvs.reconstruct(small_town, tmp_path / "out", settings | {"model": "photometric"})

    with ThreadPoolExecutor() as threads:
        same, other = threads.map(run, [{}, {"runtime.in_process": True, "fusion.min_views": 3}])
    assert same_points(same, clean_run)
    assert 0 < len(other.points()) < clean_run.point_count
    assert any(same_points(distmvs.open_result(tmp_path / "out"), result) for result in (same, other))


def test_a_map_on_ray_keeps_order_and_passes_known_errors(nodes):
    nodes.add(cpus=1)

    def square(number):
        if number == 7:
            raise distmvs.InputError("seven", "is refused", "Leave it out")
        return number * number, os.getpid()

    with ray_map(distmvs.Config().runtime) as mapped:
        squares, pids = zip(*mapped(square, range(7)), strict=True)
        with pytest.raises(distmvs.InputError, match=r"^seven: is refused"):
            list(mapped(square, range(9)))
    assert squares == (0, 1, 4, 9, 16, 25, 36)
    assert os.getpid() not in pids

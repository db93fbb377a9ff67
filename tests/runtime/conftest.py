import shutil
from functools import partial

import pytest
from rig.workers import Watched, read_log

import distmvs
from distmvs.synthetic.scenes import write_town

PHOTOMETRIC = {"model": "photometric"}
IN_PROCESS = PHOTOMETRIC | {"runtime.in_process": True, "runtime.cpus_per_actor": 1, "runtime.report": False}


@pytest.fixture(scope="session")
def small_town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small_town") / "scene"
    write_town(folder, views=8, width=128, height=96, flight="nadir")
    return folder


@pytest.fixture(scope="session")
def clean_run(small_town, tmp_path_factory):
    """What every other way of running `small_town` must give."""
    return distmvs.reconstruct(small_town, tmp_path_factory.mktemp("clean_run"), IN_PROCESS)


@pytest.fixture
def finished(clean_run, tmp_path):
    """A finished run of `small_town` that the test may change."""
    return shutil.copytree(clean_run.location.path, tmp_path / "finished")


@pytest.fixture
def watched(tmp_path):
    """Runs a scene, in this process unless told otherwise, and logs its steps in `watched.steps()`."""
    log = tmp_path / "steps.jsonl"

    def run(scene, out, settings=None, *, on_ray=False, **behaviour):
        log.unlink(missing_ok=True)
        config = (PHOTOMETRIC if on_ray else IN_PROCESS) | (settings or {})
        return distmvs.reconstruct(scene, out, config, make_worker=partial(Watched, log=log, **behaviour))

    run.steps = lambda *kinds: [line for line in read_log(log) if not kinds or line["step"] in kinds]
    run.views = lambda *kinds: {line["view"] for line in run.steps(*kinds)}
    return run

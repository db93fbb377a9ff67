"""The example of docs/custom-models.md, built and installed as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from distmvs import open_result
from distmvs.synthetic.scenes import write_town

ROOT = Path(__file__).parents[2]


def python(*arguments, site=None):
    paths = os.pathsep.join(filter(None, [site and str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the installed example."""
    project, target = tmp_path_factory.mktemp("plane-sweep"), tmp_path_factory.mktemp("site")
    page = (ROOT / "docs" / "custom-models.md").read_text()
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        (project / name).write_text(text)
    python("-m", "pip", "--isolated", "install", "--no-index", "--no-build-isolation", "--target", target, project)
    return target


def test_the_example_passes_the_contract(site):
    suite = Path(__file__).with_name("test_contract.py")
    assert " passed" in python("-m", "pytest", suite, "-k", "sweep", "-p", "no:cacheprovider", site=site)


@pytest.mark.long
def test_the_example_reconstructs_a_scene(site, tmp_path):
    write_town(tmp_path / "town", views=4, width=160, height=120, flight="nadir")
    options = "--model", "sweep", "--set", "models.sweep.planes=48"
    python("-m", "distmvs", "run", tmp_path / "town", tmp_path / "out", *options, site=site)
    assert len(open_result(tmp_path / "out").points()) > 160 * 120 / 2

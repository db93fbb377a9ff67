import importlib
import os

import numpy as np
import pytest

import distmvs
from distmvs.synthetic.scenes import write_town
from distmvs.synthetic.stored_cloud import store_cloud

QUICK = {"model": "photometric", "runtime.in_process": True}


@pytest.fixture(scope="session")
def open3d():
    try:
        return importlib.import_module("open3d")
    except ImportError as error:
        stop = pytest.fail if os.environ.get("DISTMVS_REQUIRE_SERVICES") == "1" else pytest.skip
        stop(f"Meshes need the mesh extra and its system libraries: {error}")


@pytest.fixture(scope="session")
def utm_origin():
    return np.array([500_000.0, 5_000_000.0, 300.0])


@pytest.fixture(scope="session")
def surveyed(tmp_path_factory, utm_origin):
    """A real run on a small town in UTM: the result, the survey that made its photos, and the scene's folder."""
    folder = tmp_path_factory.mktemp("surveyed")
    survey = write_town(folder / "scene", 8, 320, 240, seed=4, origin=utm_origin)
    return (
        distmvs.reconstruct(folder / "scene", folder / "out", QUICK | {"scene.crs": "EPSG:32633"}),
        survey,
        folder / "scene",
    )


@pytest.fixture(scope="session")
def hill_height():
    return lambda x, y: 2 * np.sin(x / 7) * np.cos(y / 9) + 0.3


@pytest.fixture(scope="session")
def hill_points(hill_height):
    """Positions, normals and colours 0.1 apart on a smooth hill that crosses the origin, so cells and tiles too."""
    rng = np.random.default_rng(0)
    x, y = (np.mgrid[-20:20:0.1, -15:15:0.1].reshape(2, -1) + rng.uniform(0, 0.1, (2, 120_000))).round(6)
    z = hill_height(x, y)
    normal = np.c_[z - hill_height(x + 1e-3, y), z - hill_height(x, y + 1e-3), np.full(len(x), 1e-3)]
    rgb = np.c_[128 + 6 * x, 128 + 6 * y, np.full(len(x), 77)].astype(np.uint8)
    return np.c_[x, y, z], normal / np.linalg.norm(normal, axis=1, keepdims=True), rgb


@pytest.fixture(scope="session")
def hill(tmp_path_factory, hill_points):
    return store_cloud(tmp_path_factory.mktemp("hill"), [hill_points], 0.1, 16)


@pytest.fixture(scope="session")
def utm_hill(tmp_path_factory, hill_points, utm_origin):
    xyz, normal, rgb = hill_points
    return store_cloud(tmp_path_factory.mktemp("utm"), [(xyz + utm_origin, normal, rgb)], 0.1, 16, "EPSG:32633")

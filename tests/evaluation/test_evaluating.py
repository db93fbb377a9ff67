import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import plyfile
import pytest

import distmvs
from distmvs.errors import InputError
from distmvs.evaluation.evaluating import describe, evaluate
from distmvs.export.exporting import export
from distmvs.export.options import ExportOptions
from distmvs.synthetic.scenes import write_town
from distmvs.synthetic.stored_cloud import store_cloud

SQUARE = np.array([[0, 0, 0], [10, 0, 0], [10, 10, 0], [0, 10, 0]])


def write_ply(path, xyz, faces=None):
    elements = [plyfile.PlyElement.describe(np.rec.fromarrays(np.asarray(xyz, float).T, names="x,y,z"), "vertex")]
    if faces:
        elements.append(plyfile.PlyElement.describe(np.array([(f,) for f in faces], [("vertex_indices", "O")]), "face"))
    plyfile.PlyData(elements).write(path)
    return path


def sheet(width, z):
    x, y = np.mgrid[0:width:0.05, 0:10:0.05].reshape(2, -1) + 0.025
    return np.c_[x, y, np.full(len(x), z)]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    write_town(folder / "scene", 4, 200, 150)
    distmvs.reconstruct(folder / "scene", folder / "out", {"model": "photometric", "runtime.in_process": True})
    return folder


@pytest.mark.parametrize("kind", ["cloud", "mesh"])
def test_known_distances_and_shares(tmp_path, kind):
    """Half of the truth is found 0.1 off, and a fifth of the cloud is far astray."""
    cloud = np.r_[sheet(5, 0.1), sheet(1.25, 50)]
    store_cloud(tmp_path / "run", [(cloud, np.zeros_like(cloud), np.zeros_like(cloud))], 0.0625, 64)
    truth = write_ply(tmp_path / "t.ply", *((sheet(10, 0),) if kind == "cloud" else (SQUARE, [[0, 1, 2, 3]])))
    scores = evaluate(tmp_path / "run", truth, max_distance=0.2)
    assert scores["tolerance"] == 0.125
    assert scores["precision"] == pytest.approx(80, abs=0.5) and scores["recall"] == pytest.approx(50.5, abs=1)
    assert scores["f1"] == pytest.approx(61.9, abs=1)
    assert scores["accuracy"] == pytest.approx(0.1, abs=1e-4)
    assert scores["completeness"] == pytest.approx(0.102, abs=0.003)


def test_a_dense_patch_counts_no_more_than_a_sparse_one(tmp_path):
    cloud = write_ply(tmp_path / "c.ply", np.r_[sheet(5, 0).repeat(9, axis=0), sheet(5, 50)])
    assert evaluate(cloud, write_ply(tmp_path / "t.ply", sheet(10, 0)), 0.2)["precision"] == pytest.approx(50)


def test_clouds_in_different_frames_say_so(tmp_path):
    scores = evaluate(write_ply(tmp_path / "c.ply", SQUARE + 1e6), write_ply(tmp_path / "t.ply", SQUARE), 0.1)
    assert scores["f1"] == 0 and "one frame" in describe(scores)


def test_depth_errors_against_a_runs_own_maps_scaled(town, tmp_path):
    export(distmvs.open_result(town / "out"), tmp_path, ExportOptions("depth"))
    for path in tmp_path.iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / np.float32(1.007))
    scores = evaluate(town / "out", tmp_path)
    assert scores["depth_mean_relative_error"] == pytest.approx(0.007, rel=1e-3)
    assert (scores["depth_within_0.5_percent"], scores["depth_within_1_percent"]) == (0, 100)


def test_the_command_scores_a_real_run_against_its_scene(town):
    command = [sys.executable, "-m", "distmvs", "evaluate", town / "out", "--truth", town / "scene", "--json"]
    scores = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert scores["f1"] > 80 and scores["depth_maps"] == 4 and scores["accuracy"] < scores["tolerance"]


def test_true_depth_in_a_distorted_photo_is_placed_through_the_lens(town, tmp_path):
    """The town's photos and truth, redrawn through a barrel lens, score as they did without it."""
    import pycolmap

    model = pycolmap.Reconstruction(town / "scene" / "sparse")
    pinhole = model.cameras[1].calibration_matrix()
    model.cameras[1].model = pycolmap.CameraModelId.SIMPLE_RADIAL
    model.cameras[1].params = [1.15 * pinhole[0, 0], 100, 75, -0.25]
    rays = model.cameras[1].cam_from_img(np.mgrid[:150, :200].reshape(2, -1).T[:, ::-1] + 0.5)
    places = (rays * pinhole[0, 0] + pinhole[:2, 2] - 0.5).reshape(150, 200, 2).astype(np.float32)
    for part, pattern, how in (("images", "*.jpg", cv2.INTER_CUBIC), ("truth", "*.pfm", cv2.INTER_NEAREST)):
        (tmp_path / "scene" / part).mkdir(parents=True)
        for path in (town / "scene" / part).glob(pattern):
            image = cv2.remap(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), places, None, how)
            cv2.imwrite(str(tmp_path / "scene" / part / path.name), image)
    (tmp_path / "scene" / "sparse").mkdir()
    model.write(tmp_path / "scene" / "sparse")
    distmvs.reconstruct(tmp_path / "scene", tmp_path / "out", {"model": "photometric", "runtime.in_process": True})
    scores, before = evaluate(tmp_path / "out", tmp_path / "scene"), evaluate(town / "out", town / "scene")
    for name in ("precision", "recall", "depth_within_1_percent"):
        assert scores[name] > before[name] - 6


def test_bad_truth_is_named(town, tmp_path):
    (tmp_path / "cut.ply").write_bytes(write_ply(tmp_path / "t.ply", sheet(1, 0)).read_bytes()[:-10])
    write_ply(tmp_path / "nan.ply", [[0, 0, np.nan]])
    shutil.copytree(town / "scene" / "truth", tmp_path / "maps")
    (tmp_path / "maps" / "view_00001.pfm").write_bytes(b"Pf\n200 150\n-1.0\n")
    for name, message in (
        ("missing.ply", "does not exist"),
        ("cut.ply", "cannot be read"),
        ("nan.ply", "not finite"),
        ("", "no depth map"),
        ("maps", "view_00001.pfm: is not a whole PFM"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(town / "out", tmp_path / name)
    with pytest.raises(InputError, match="Give --tolerance"):
        evaluate(tmp_path / "t.ply", tmp_path / "t.ply")

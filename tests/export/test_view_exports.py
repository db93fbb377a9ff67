import json

import cv2
import numpy as np
import plyfile
import pycolmap
import pytest
from scipy.spatial import KDTree

from distmvs.export.depth_maps import file_names
from distmvs.export.exporting import export
from distmvs.export.options import ExportOptions


@pytest.fixture(scope="module")
def workspace(surveyed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("colmap")
    export(surveyed[0], folder, ExportOptions("colmap"))
    return folder


def cloud_in(path):
    vertex = plyfile.PlyData.read(path)["vertex"]
    return np.stack([vertex[axis] for axis in "xyz"], axis=1).astype(float)


def test_depth_maps_are_the_stored_ones(surveyed, tmp_path):
    result = surveyed[0]
    export(result, tmp_path, ExportOptions("depth"))
    assert len(list(tmp_path.iterdir())) == len(result.views)
    found = cv2.imread(str(tmp_path / "view_00003.pfm"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(found, result.depth("view_00003.jpg").depth)


def test_a_box_blanks_the_depths_outside_it(surveyed, utm_origin, tmp_path):
    result = surveyed[0]
    export(result, tmp_path, ExportOptions("depth", box=(*(utm_origin[:2] - 8), *(utm_origin[:2] + 8))))
    whole = result.depth("view_00002.jpg")
    xyz = whole.camera.unproject(whole.camera.pixel_centres(), whole.depth) - utm_origin
    expected = np.where(np.abs(xyz[..., :2]).max(axis=-1) <= 8, whole.depth, 0)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "view_00002.pfm"), cv2.IMREAD_UNCHANGED), expected)


def test_depth_files_never_collide_or_leave_their_folder():
    names = ["a.jpg", "b.jpg", "b.png", "B.tif", "b.jpg.png", "sub/a.jpg", "../up.jpg", "/root.jpg", "bare"]
    assert list(file_names(names).values()) == [
        *("a.pfm", "b.jpg.pfm", "b.png.pfm", "B.tif.pfm", "b.jpg.png.pfm"),
        *("sub/a.pfm", "__/up.pfm", "root.pfm", "bare.pfm"),
    ]


def test_colmap_fuses_the_workspace_into_the_same_surface(surveyed, workspace, tmp_path):
    options = pycolmap.StereoFusionOptions(min_num_pixels=2, num_threads=1)
    pycolmap.stereo_fusion(tmp_path / "fused.ply", workspace, options=options, output_type="ply")
    result, offset = surveyed[0], json.loads((workspace / "frame.json").read_text())["offset"]
    ours = np.stack([result.points()[axis] for axis in "xyz"], axis=1)
    theirs = cloud_in(tmp_path / "fused.ply") + offset
    assert len(theirs) > len(ours) / 4
    assert np.quantile(KDTree(ours).query(theirs)[0], 0.9) < 1.5 * result.point_spacing
    assert KDTree(ours).query(cloud_in(workspace / "fused.ply") + offset)[0].max() < 1e-4


def test_visibility_names_views_that_truly_see_each_point(surveyed, workspace):
    model, xyz = pycolmap.Reconstruction(workspace / "sparse"), cloud_in(workspace / "fused.ply")
    words = np.fromfile(workspace / "fused.ply.vis", "<u4").tolist()
    assert words[:2] == [len(xyz), 0] and len(xyz) > 0.99 * surveyed[0].point_count
    seen, at = {image_id: [] for image_id in model.images}, 2
    for point in range(len(xyz)):
        for index in words[at + 1 : at + 1 + words[at]]:
            seen[index + 1].append(point)
        at += 1 + words[at]
    assert at == len(words) and sum(map(len, seen.values())) > 2 * len(xyz)
    for image_id, points in seen.items():
        image = model.images[image_id]
        local = image.cam_from_world() * xyz[points]
        columns, rows = image.camera.img_from_cam(local).clip(0, (319, 239)).astype(int).T
        true = cv2.imread(str(surveyed[2] / "truth" / image.name.replace(".jpg", ".pfm")), cv2.IMREAD_UNCHANGED)
        assert np.mean(np.abs(true[rows, columns] / local[:, 2] - 1) < 0.02) > 0.9

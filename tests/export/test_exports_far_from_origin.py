"""A project in a local east-north-up frame, as ODM's are, whose site lies 5 km from that frame's origin."""

import json
from dataclasses import replace

import cv2
import laspy
import numpy as np
import plyfile
import pyproj
import pytest
import rasterio

import distmvs
from distmvs.config.scene import SceneConfig
from distmvs.export.exporting import export
from distmvs.export.options import ExportOptions
from distmvs.scene.georeference import Georeference, east_north_up_at
from distmvs.scene.reading import read_scene
from distmvs.synthetic.scenes import write_town

SITE = np.array([3000.0, 4000.0, 0.0])
TO_UTM = pyproj.Transformer.from_pipeline(
    "+proj=pipeline +step +inv +proj=topocentric +ellps=WGS84 +lat_0=47 +lon_0=17 +h_0=200"
    " +step +inv +proj=cart +ellps=WGS84 +step +proj=utm +zone=33 +ellps=WGS84"
)


@pytest.fixture(scope="module")
def far_site(tmp_path_factory):
    """The result, and the true centre of a survey target in the local frame."""
    folder = tmp_path_factory.mktemp("far")
    survey = write_town(folder / "scene", 4, 480, 360, seed=4, origin=SITE)
    georeference = Georeference(east_north_up_at(47.0, 17.0, 200.0), "EPSG:32633", "ellipsoidal")
    scene = replace(read_scene(folder / "scene", SceneConfig()), georeference=georeference)
    settings = {"model": "photometric", "runtime.in_process": True}
    return distmvs.reconstruct(scene, folder / "out", settings), survey.town.target(0, 0) + SITE


def test_the_laz_is_the_local_cloud_converted_point_by_point(far_site, tmp_path):
    result, target = far_site
    x, y, z = TO_UTM.transform(*target)
    box = (x - 0.8, y - 0.8, x + 0.8, y + 0.8)
    export(result, tmp_path / "a.laz", ExportOptions(box=box))
    export(result, tmp_path / "colmap", ExportOptions("colmap", box=box))
    vertex = plyfile.PlyData.read(tmp_path / "colmap" / "fused.ply")["vertex"]
    local = np.c_[vertex["x"], vertex["y"], vertex["z"]] + np.array(
        json.loads((tmp_path / "colmap" / "frame.json").read_text())["offset"]
    )
    found = laspy.read(tmp_path / "a.laz").xyz
    assert len(found) > 50 and abs(np.median(found[:, 2]) - z) < result.point_spacing
    np.testing.assert_allclose(found, np.transpose(TO_UTM.transform(*local.T)), atol=0.002, rtol=0)


def test_the_target_lands_within_a_pixel_in_the_orthophoto(far_site, tmp_path):
    result, target = far_site
    export(result, tmp_path / "a.tif", ExportOptions("ortho"))
    with rasterio.open(tmp_path / "a.tif") as raster:
        expected, green = np.array(~raster.transform @ TO_UTM.transform(*target)[:2]) - 0.5, raster.read(2)
    found = cv2.cornerSubPix(green, np.float32([expected + 1.5]), (4, 4), (-1, -1), (cv2.TERM_CRITERIA_COUNT, 50, 0))
    assert np.linalg.norm(found - expected) < 0.5

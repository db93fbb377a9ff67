import subprocess
import sys

import numpy as np
import pycolmap
import pytest

from distmvs.errors import InputError
from distmvs.synthetic.scenes import Survey, read_views, write_town


def test_colmap_reads_the_model_and_its_points_lie_on_the_truth(tmp_path):
    survey = write_town(tmp_path, 9, 160, 120, origin=(500_000, 5_000_000, 300))
    model = pycolmap.Reconstruction(tmp_path / "sparse")
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 1e-3
    assert min(point.track.length() for point in model.points3D.values()) >= 2
    for index, view in enumerate(read_views(tmp_path)):
        image, rendered = model.find_image_with_name(view.photo.name), survey.render(index)
        np.testing.assert_allclose(image.projection_center(), view.truth.camera.centre, atol=1e-6)
        np.testing.assert_array_equal(view.truth.depth, rendered.truth.depth)
        np.testing.assert_allclose(view.truth.normal, rendered.truth.normal, atol=1e-4)
        pixels, depth = view.truth.camera.project(np.array([model.points3D[p.point3D_id].xyz for p in image.points2D]))
        assert len(depth) > 100
        np.testing.assert_allclose(view.truth.depth[pixels[:, 1].astype(int), pixels[:, 0].astype(int)], depth, 0.02)


def test_oblique_flights_see_the_sky_and_nadir_ones_do_not():
    def sky(flight):
        survey = Survey(4, 64, 48, flight=flight)
        return max(np.mean(survey.render(index).truth.depth == 0) for index in range(4))

    assert sky("nadir") == 0 < sky("oblique")


def test_a_view_of_a_city_builds_only_the_blocks_near_it():
    survey = Survey(20_000, 64, 48)
    assert (survey.render(5000).truth.depth > 0).all()
    assert survey.town.block.cache_info().currsize <= 36


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        write_town(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_the_synth_command(tmp_path):
    options = ["--views", "3", "--width", "48", "--height", "32", "--flight", "oblique"]
    subprocess.run([sys.executable, "-m", "distmvs", "synth", tmp_path, *options], check=True)
    assert [view.photo.rgb.shape for view in read_views(tmp_path)] == [(32, 48, 3)] * 3

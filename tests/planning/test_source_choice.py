import numpy as np
import pytest
from known_surfaces import camera_at, true_map

from distmvs.config import Config
from distmvs.config.stages import PlanConfig
from distmvs.geometry import DepthRange
from distmvs.location import Location
from distmvs.planning.depth_range import depth_range_of
from distmvs.planning.routing import choose_model
from distmvs.planning.sources import Choice, Covisibility, choose_sources
from distmvs.scene.scene import Scene, SparsePoints, View


def choose(positions, sees=lambda view, xyz: True, **settings):
    cameras = [camera_at(*position, width=960, height=720) for position in positions]
    small = cameras[0].scaled(1 / 30)
    xyz = small.unproject(small.pixel_centres(), true_map(small).depth).reshape(-1, 3)
    views, points = np.nonzero([np.broadcast_to(sees(view, xyz), len(xyz)) for view in range(len(cameras))])
    named = tuple(View(str(index), camera, Location("unread"), "") for index, camera in enumerate(cameras))
    return choose_sources(
        0, Covisibility(Scene("test", named, SparsePoints(xyz, points, views))), PlanConfig(**settings)
    )


def test_a_good_angle_beats_a_tiny_or_a_huge_one():
    choice = choose([(0,), (0.1,), (2.5,), (9, 0, 7)], sources=1)
    assert choice.sources == [2]
    assert choice.neighbours[0] == 2


def test_a_second_source_covers_what_the_first_does_not():
    def sees(view, xyz):
        return [True, xyz[:, 0] < 0.5, xyz[:, 0] < 0.4, xyz[:, 0] > 0.5][view]

    assert choose([(0,), (2,), (0, 2), (-2,)], sees, sources=2).sources in ([1, 3], [2, 3])


def test_photos_from_one_spot_count_once_and_never_for_each_other():
    assert choose([(0,), (0,), (2,), (2,), (2,)]).neighbours == [2]
    assert choose([(0,), (0,)]).sources == []


def test_outliers_do_not_spoil_the_depth_range():
    depths = np.random.default_rng(0).uniform(10, 20, 500)
    assert depth_range_of(np.r_[depths, [1e4] * 10, [0.01] * 10, -5]) == depth_range_of(depths)
    near, far = depth_range_of(depths)
    assert 5 < near < 10 < 20 < far < 40


@pytest.mark.parametrize(
    ("sources", "angle", "far", "model"),
    [(2, 35, 3, "patchmatch-rl"), (6, 35, 3, "photometric"), (6, 8, 12, "rmvsnet"), (1, 5, 3, "rmvsnet")],
)
def test_auto_routes_by_the_view_s_own_geometry(sources, angle, far, model):
    view = DepthRange(1, far), Choice(list(range(sources)), [], angle)
    assert choose_model(Config(), *view)[0] == model
    assert choose_model(Config(model="transmvsnet"), *view)[0] == "transmvsnet"

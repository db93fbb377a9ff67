"""Whatever the layout, a batch's true depth must warp its sources onto its reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import distmvs
from distmvs.errors import InputError
from distmvs.models.layers.warping import project, sample
from distmvs.models.network import Recipe
from distmvs.synthetic.groups import random_group
from distmvs.synthetic.scenes import read_views, write_town
from distmvs.training.batches import Part, make_batch
from distmvs.training.config import TrainConfig
from distmvs.training.data import open_data, split_data
from distmvs.training.own_run import agreed_depth

RECIPE = Recipe(crop=(64, 48), batch_size=12, disparity=(40, 60))


def batch_of(folder):
    data = open_data(str(folder))
    return make_batch([Part(data, range(len(data)))], RECIPE, 0, 0, augment=False)


def assert_consistent(batch):
    """Colours agree better at the true depth than half a pixel of disparity to either side."""
    errors = []
    for shift in (0, -0.5, 0.5):
        inverse = 1 / batch.depth.clamp(min=1) + shift / batch.rig.disparity_rates()[:, :1, None]
        warped = sample(batch.sources[:, 0], project(batch.rig.warps()[:, 0], inverse[:, None]))[:, :, 0]
        detail = (warped - batch.reference).mean(1).diff(dim=2).abs()
        errors.append(detail[batch.visible[:, 0, :, 1:]].clamp(max=0.1).mean())
    assert batch.visible.float().mean() > 0.3
    assert errors[0] < 0.95 * min(errors[1:])


def camera_text(camera, scale=1.0):
    extrinsic = np.r_[np.c_[camera.rotation, camera.translation], [[0, 0, 0, 1]]]
    rows = ["\n".join(" ".join(map(str, row)) for row in m) for m in (extrinsic, camera.scaled(scale).intrinsics)]
    return f"extrinsic\n{rows[0]}\n\nintrinsic\n{rows[1]}\n\n2 0.2\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(path, quality=98)


PAIRS = "3\n0\n2 1 9.0 2 8.0\n1\n2 0 9.0 2 8.0\n2\n2 0 9.0 1 8.0\n"


def facade(width, height):
    return random_group(3, 3, width, height, kind="facade", baseline=5, rectified=False, clean=True)


def test_a_pool(pool):
    batch = batch_of(pool)
    assert_consistent(batch)
    known = batch.depth > 0
    assert (batch.depth[known] >= 1).all() and (batch.depth <= batch.rig.far[:, None, None]).all()
    assert ((batch.normal * batch.rig.rays(48, 64)).sum(1)[known] < 0).all()


def test_a_step_and_a_seed_fix_a_batch(pool):
    parts, held_out = split_data(TrainConfig(data=[str(pool)]))
    assert not set(parts[0].items) & set(held_out.items)
    one, same, later = (make_batch(parts, RECIPE, 0, step).sources for step in (5, 5, 6))
    assert torch.equal(one, same) and not torch.equal(one, later)


def test_a_set_too_large_to_cache_is_walked_through_slowly(pool):
    data, rng = open_data(str(pool)), np.random.default_rng(0)
    data.working_set = 3
    part = Part(data, range(50))
    assert len({part.choose(step, rng) for step in range(20)}) <= 4
    assert len({part.choose(step, rng) for step in range(5000)}) == 50


def test_blendedmvs(tmp_path):
    scene = tmp_path / "5a3ca9cb270f0e3f14d0eddb"
    write(scene / "cams" / "pair.txt", PAIRS)
    for index, view in enumerate(facade(192, 144)):
        write(scene / "cams" / f"{index:08}_cam.txt", camera_text(view.photo.camera))
        write(scene / "blended_images" / f"{index:08}.jpg", view.photo.rgb)
        write(scene / "blended_images" / f"{index:08}_masked.jpg", view.photo.rgb * 0)
        write(scene / "rendered_depth_maps" / f"{index:08}.pfm", view.truth.depth)
    assert len(open_data(str(tmp_path))) == len(open_data(str(scene))) == 3
    assert_consistent(batch_of(tmp_path))
    depth_file = scene / "rendered_depth_maps" / "00000001.pfm"
    depth_file.write_bytes(depth_file.read_bytes()[:500])
    with pytest.raises(InputError, match=r"00000001\.pfm: is not a whole PFM"):
        batch_of(tmp_path)
    depth_file.unlink()
    with pytest.raises(InputError, match=r"00000001\.pfm: is missing"):
        batch_of(tmp_path)


@pytest.mark.parametrize("raw", [False, True])
def test_dtu(tmp_path, raw):
    write(tmp_path / "Cameras" / "pair.txt", PAIRS)
    for index, view in enumerate(facade(640, 512)):
        write(tmp_path / "Cameras" / f"{index:08}_cam.txt", camera_text(view.photo.camera, 2.5))
        write(tmp_path / "Cameras" / "train" / f"{index:08}_cam.txt", camera_text(view.photo.camera, 0.25))
        for scan, light in ((1, 3), (2, 3), (2, 6)):  # scan 1 is for evaluation
            write(tmp_path / f"Rectified/scan{scan}_train/rect_{index + 1:03}_{light}_r5000.png", view.photo.rgb)
        depth, folder = view.truth.depth, tmp_path / ("Depths_raw/scan2" if raw else "Depths/scan2_train")
        depth = np.pad(depth, ((44, 44), (80, 80))).repeat(2, 0).repeat(2, 1) if raw else depth[2::4, 2::4].copy()
        mask = np.full(depth.shape, 255, np.uint8)
        mask[: len(mask) // 4] = 0
        write(folder / f"depth_map_{index:04}.pfm", depth)
        write(folder / f"depth_visual_{index:04}.png", mask)
    data = open_data(str(tmp_path))
    assert len(data) == 6
    assert not data.draw(0, 1, np.random.default_rng(0))[0].depth[:100].any()
    assert_consistent(batch_of(tmp_path))


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    write_town(folder, views=4, width=200, height=150, flight="nadir")
    return folder


def test_a_synthetic_scene(town):
    assert_consistent(batch_of(town))


def test_only_agreed_depths_become_labels(town):
    own, *others = (view.truth for view in read_views(town))
    wrong = own.depth.copy()
    wrong[:, ::2] *= 1.05
    labels = agreed_depth(replace(own, depth=wrong), others)
    assert np.mean(labels[:, ::2] > 0) < 0.01 and np.mean(labels[:, 1::2] > 0) > 0.3


def test_a_finished_run(town, tmp_path):
    distmvs.reconstruct(town, tmp_path / "run", {"model": "photometric", "runtime.in_process": True})
    truth = next(read_views(town)).truth.depth
    labels = open_data(str(tmp_path / "run")).draw(0, 1, np.random.default_rng(0))[0].depth
    assert np.mean(labels > 0) > 0.2
    assert np.mean(np.abs(labels - truth)[labels > 0] < 0.02 * truth[labels > 0]) > 0.95
    assert_consistent(batch_of(tmp_path / "run"))

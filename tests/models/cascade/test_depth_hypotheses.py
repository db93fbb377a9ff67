import numpy as np
import pytest
import torch
from torch.nn import functional as F

from distmvs.models.layers.hypotheses import Ladder, Planes, enlarge, peak, plane_loss, shifted
from distmvs.models.layers.warping import project


@pytest.mark.parametrize("planes", [Planes(), Planes(count=48, disparity=None)])
def test_a_ladder_spans_the_range_and_an_index_undoes_a_depth(batch, planes):
    ladder = Ladder.of(batch.rig, planes, 1)
    depths = ladder.depth(ladder.planes()).flatten()
    torch.testing.assert_close(depths[[0, -1]], torch.cat([batch.rig.near, batch.rig.far]))
    index = torch.rand(1, 50) * ladder.last
    torch.testing.assert_close(ladder.index(ladder.depth(index)), index, atol=1e-3, rtol=0)


def test_planes_are_the_asked_disparity_apart(make_batch, views):
    ladder = Ladder.of(make_batch(192, 144).rig, Planes(disparity=1.5), stride=1)
    middle = ladder.last / 2
    near = 0.8 * views[0].truth.depth[views[0].truth.depth > 0].min()
    depths = ladder.depth(torch.stack([middle, middle + 1], 1))[0].numpy() * near
    points = views[0].photo.camera.unproject(np.array([[96.0, 72]] * 2), depths)
    moves = [np.linalg.norm(np.diff(view.photo.camera.project(points)[0], axis=0)) for view in views[1:]]
    assert np.mean(moves) == pytest.approx(1.5, rel=0.15)


def test_the_peak_lies_between_planes_and_ignores_a_second_mode():
    position, probability = peak(torch.tensor([0.45, 0.15, 0, 0, 0.4]).log().view(1, 5, 1, 1), reach=1)
    assert (position.item(), probability.item()) == pytest.approx((0.25, 0.6))


def test_the_focal_loss_is_cross_entropy_scaled_by_the_miss():
    logits, position = torch.randn(2, 6, 5, 4), torch.rand(2, 5, 4) * 9 - 2
    known, label = torch.rand(2, 5, 4) < 0.7, position.round().clamp(0, 5).long()
    entropy = F.cross_entropy(logits, label, reduction="none")[known]
    torch.testing.assert_close(plane_loss(logits, position, known, sub_plane=False), entropy.mean())
    focal = ((1 - (-entropy).exp()) ** 2 * entropy).mean()
    torch.testing.assert_close(plane_loss(logits, position, known, sub_plane=False, gamma=2), focal)


def test_enlarging_follows_a_slope_and_invents_no_depth_at_a_step():
    ramp = torch.arange(8.0).expand(1, 4, 8)
    torch.testing.assert_close(enlarge(ramp, (8, 16), edge=1)[0, 0, 1:-1], torch.arange(1, 15) / 2 - 0.25)
    assert enlarge(20.0 * (ramp > 3), (8, 16), edge=1).unique().tolist() == [0, 20]


def test_shifted_warps_move_both_pixel_grids(batch):
    warp, inverse_depth = batch.rig.warps()[:, 0], torch.full((1, 1, 24, 32), 0.7)
    moved = project(shifted(warp, (-3, -2), 0.5), inverse_depth)[:, :, :-2, :-3]
    torch.testing.assert_close(moved, project(warp, inverse_depth)[:, :, 2:, 3:] + 0.5, atol=1e-4, rtol=0)

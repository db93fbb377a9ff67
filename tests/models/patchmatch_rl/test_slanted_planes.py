"""Planes, their candidates and their matches, against known geometry."""

import numpy as np
import pytest
import torch
from known_surfaces import true_map
from plane_scenes import DEVICE, RANGE, cameras, true_planes, untrained

from distmvs.kernels import patch_correlation as fused
from distmvs.kernels import plane_proposals
from distmvs.models.layers.rig import Rig
from distmvs.models.patchmatch_rl.compact_features import APPEARANCE, Guide
from distmvs.models.patchmatch_rl.matching import Matcher
from distmvs.models.patchmatch_rl.paper import CROSS
from distmvs.models.patchmatch_rl.planes import ALL_ROWS, Grid
from distmvs.models.patchmatch_rl.search import Level, State


def random_matcher(grid, channels=16, attention=None, sizes=((16, 24), (19, 21), (1, 30))):
    torch.manual_seed(0)
    batch, shape = len(grid.scale), (grid.height, grid.width)
    reference = torch.randn(batch, channels, *shape, requires_grad=True)
    sources = [torch.randn(batch, channels, *size, requires_grad=True) for size in sizes]
    attention = torch.rand(batch, *shape, 9, requires_grad=True) if attention is None else attention
    return Matcher(grid, reference, sources, attention, 2, DEVICE), [reference, attention, *sources]


def match_in_first_source(matcher, planes):
    return matcher(planes[..., None, :], torch.zeros(*planes.shape[:3], 1, dtype=torch.long), 0)[:, :, :, 0, 0].detach()


def propose(preset, grid, planes):
    policy, shape = untrained(preset).policy, planes.shape[:3]
    guide = Guide(torch.zeros(*shape, APPEARANCE), torch.full((*shape, plane_proposals.NEIGHBOURS), 3.0))
    state = State(planes, torch.zeros(*shape, policy.memory_size), torch.full(shape, 3.0), torch.ones(shape), 0)
    with torch.no_grad():
        return policy.propose(Level(grid, random_matcher(grid)[0], guide), state, slice(0, grid.height), None, 1)


def test_a_plane_gives_back_its_depth_and_normal():
    grid, planes = true_planes(2)
    truth = true_map(cameras()[0].scaled(0.5))
    np.testing.assert_allclose(grid.depth(planes)[0] * RANGE.near, truth.depth, rtol=1e-5)
    np.testing.assert_allclose(grid.normal(planes)[0], truth.normal, atol=1e-5)


def test_a_slanted_plane_survives_enlarging():
    (_, coarse), (grid, fine) = true_planes(4), true_planes(2)
    torch.testing.assert_close(grid.enlarged(coarse), fine)


@pytest.mark.parametrize(("preset", "copies"), [("paper", 1 + len(CROSS)), ("shipped", 7)])
def test_a_slanted_plane_survives_propagation_and_fitting(preset, copies):
    grid, planes = true_planes(2)
    candidates = propose(preset, grid, planes).candidates
    torch.testing.assert_close(candidates[..., :copies, :], planes[..., None, :].expand(-1, -1, -1, copies, -1))
    jitter = (candidates[..., copies:, :] - planes[..., None, :]).abs().mean((0, 1, 2))
    assert len(jitter) >= 3
    assert (jitter > 1e-4).all()


def test_a_fit_finds_the_slope_that_the_neighbours_depths_imply():
    grid, planes = true_planes(1)
    level_planes = planes * torch.tensor([1, 0, 0])
    error = (propose("shipped", grid, level_planes).fits - planes[..., None, :]).abs()
    assert error[..., 1:].median() < 0.05 * planes[..., 1:].abs().median()


@pytest.mark.parametrize("preset", ["paper", "shipped"])
def test_smoothness_is_highest_for_the_neighbours_own_plane(preset):
    cues = propose(preset, *true_planes(2)).cues[..., :4].sum(-1)
    assert (cues[..., -3:] < cues[..., :1]).float().mean() > 0.99


def test_view_priors_are_the_true_ratio_and_angles():
    (grid, planes), (reference, *sources) = true_planes(1), cameras()
    truth = true_map(reference)
    point = reference.unproject(reference.pixel_centres(), truth.depth)[5, 40]
    normal = truth.normal[5, 40] @ reference.rotation
    for source, priors in zip(sources, grid.view_priors(planes, ALL_ROWS)[0, 5, 40], strict=True):
        own, other = ((point - camera.centre) / np.linalg.norm(point - camera.centre) for camera in (reference, source))
        ratio, up = source.project(point)[1] / truth.depth[5, 40], source.rotation[1] @ reference.rotation[1]
        np.testing.assert_allclose(priors, [ratio, own @ other, normal @ other, up], atol=1e-5)


def test_tilting_a_plane_moves_the_outer_taps_but_not_the_centre():
    grid, planes = true_planes(2)
    tilted = planes + torch.tensor([0, 0.05, 0.11])
    for tap in range(fused.TAPS):
        matcher, _ = random_matcher(grid, attention=torch.eye(9)[tap].expand(*planes.shape[:3], 9))
        before, after = (match_in_first_source(matcher, p)[0, 6:10, 8:16, : fused.GROUPS] for p in (planes, tilted))
        assert torch.equal(before, after) if tap == fused.CENTRE else not (before == after).any()


@pytest.mark.parametrize("channels", [16, 32])
def test_the_fused_match_and_its_gradient_equal_plain_torch(channels):
    group = cameras()
    rig = Rig.concatenate([Rig.of(group[0], group[1:], RANGE), Rig.of(group[1], [group[0], *group[2:]], RANGE)])
    grid = Grid(rig, 2, 16, 24)
    matcher, leaves = random_matcher(grid, channels)
    planes = torch.stack([grid.random_planes(None) for _ in range(3)], 3)
    matcher.claim(planes[..., 0, 0], torch.rand(2, 16, 24))
    band, views = planes[:, 1:12], torch.randint(3, (2, 11, 24, 2))
    fast, plain = matcher(band, views, 1), matcher.unfused(band, views, 1)
    assert (plain.abs().flatten(0, -2).amax(0) > 0).all()
    assert 0.2 < plain[..., fused.INSIDE].mean() < 0.9
    torch.testing.assert_close(fast, plain, atol=2e-3, rtol=1e-3)
    slopes = torch.randn_like(plain)
    for ours, theirs in zip(
        *(torch.autograd.grad(m, leaves, slopes, retain_graph=True) for m in (fast, plain)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=1e-3)


def test_a_match_says_whether_it_hides_or_is_hidden_by_a_claimed_surface():
    grid, planes = true_planes(1)
    matcher, _ = random_matcher(grid, sizes=[(32, 48)] * 3)
    matcher.claim(planes[..., 0], torch.full(planes.shape[:3], 0.8))
    for step, expected in ((-3, [0.8, 0]), (0, [0, 0]), (3, [0, 0.8])):
        match = match_in_first_source(matcher, planes + torch.tensor([step, 0, 0]))[0, 8:24, 12:36]
        assert match[..., [fused.HIDDEN, fused.HIDES]].flatten(0, 1).median(0).values.tolist() == pytest.approx(
            expected
        )

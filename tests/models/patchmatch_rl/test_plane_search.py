"""The search, and what its two policies learn."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from plane_scenes import batch_of, infer, plane_batch, shipped, steps_of, untrained

from distmvs.geometry import DepthRange
from distmvs.models.patchmatch_rl import search
from distmvs.models.patchmatch_rl.rewards import Truth, paper_losses, view_losses
from distmvs.models.patchmatch_rl.search import Schedule
from distmvs.synthetic.groups import random_group

PRESETS = ["paper", "shipped"]
BRIEF = (2, 1, 1)
GREEDY = Schedule((2, 1, 2), views=2, exploration=0)


def share_within(prediction, batch, pixels):
    error = (1 / prediction.depth - 1 / batch.depth).abs() * batch.rig.disparity_rates().max()
    return float((error < pixels)[batch.depth > 0].float().mean())


def cluttered_room(seed, views=4):
    group = random_group(seed, views, 128, 96, kind="room", baseline=10, rectified=False, clean=True)
    depth = group[0].truth.depth
    limits = DepthRange(0.9 * float(depth[depth > 0].min()), 1.1 * float(depth.max()))
    return batch_of([view.photo for view in group], group[0].truth, limits), group


def test_registering_the_model_imports_neither_torch_nor_numba():
    check = "import sys, distmvs.models.patchmatch_rl; assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(("preset", "size"), [("paper", (16, 24)), ("shipped", (32, 48))])
def test_maps_are_in_range_with_unit_normals_that_face_the_camera(preset, size):
    batch = plane_batch()
    depth, _, normal = infer(untrained(preset), batch, iterations=BRIEF)
    assert depth.shape == (1, *size)
    assert 1 - 1e-5 <= depth.min() <= depth.max() <= batch.rig.far + 1e-5
    torch.testing.assert_close(normal.norm(dim=1), torch.ones_like(depth))
    assert ((normal * batch.rig.rays(*size)).sum(1) < 0).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_greedy_step_keeps_the_best_candidate_whole_and_the_state_that_it_produced(preset):
    network = untrained(preset)
    *_, before, (level, state, choice) = steps_of(network, plane_batch(), GREEDY)
    best = choice.scores.max(-1).indices[..., None, None]
    assert len(best.unique()) > 3
    assert torch.equal(state.planes, choice.proposal.candidates.take_along_dim(best, 3)[..., 0, :])
    match = level.matcher(state.planes[..., None, :], choice.views, 0)[:, :, :, 0].mul(choice.weights[..., None]).sum(3)
    trace = choice.traces.take_along_dim(best, 3)[..., 0, :]
    torch.testing.assert_close(
        state.memory, network.policy.remember(level, before.state, state.planes, trace, match).memory
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_the_hidden_state_is_carried_unless_switched_off(preset):
    carried, dropped = (
        steps_of(untrained(preset), plane_batch(), replace(GREEDY, carry_state=c)) for c in (True, False)
    )
    assert torch.equal(carried[0].choice.scores, dropped[0].choice.scores)
    assert not torch.allclose(carried[1].choice.scores, dropped[1].choice.scores)


@pytest.mark.parametrize("exploration", [None, 0.5])
def test_exactly_k_views_are_chosen_and_none_that_the_pixel_leaves(exploration):
    torch.manual_seed(0)
    visibility, inside = torch.randn(500, 5), torch.tensor([1.0, 1, 0, 1, 1])
    views, weights = search.choose_views(visibility, inside, Schedule(BRIEF, views=3, exploration=exploration))
    assert views.shape == (500, 3)
    assert (views.sort().values.diff() > 0).all()
    assert (views != 2).all()
    torch.testing.assert_close(weights.sum(-1), torch.ones(500))
    is_best = views[:, 0] == (visibility + inside.log()).argmax(-1)
    assert is_best.all() if exploration is None else 0.3 < is_best.float().mean() < 0.7


@pytest.mark.parametrize("preset", PRESETS)
def test_work_does_not_grow_with_the_depth_range(preset):
    def shapes(limits):
        return [step.choice.traces.shape for step in steps_of(untrained(preset), plane_batch(3, limits), GREEDY)]

    assert shapes(DepthRange(8, 13)) == shapes(DepthRange(0.5, 5000))


def test_bands_and_the_order_of_sources_change_nothing_but_the_view_s_name_does(monkeypatch):
    batch = plane_batch()
    whole = infer(shipped(), batch, iterations=BRIEF).depth

    def share_equal(other):
        return torch.isclose(infer(shipped(), other, iterations=BRIEF).depth, whole, rtol=1e-4).float().mean()

    flipped = {name: getattr(batch.rig, name).flip(1) for name in ("source_intrinsics", "rotation", "translation")}
    assert share_equal(replace(batch, sources=batch.sources.flip(1), rig=replace(batch.rig, **flipped))) > 0.99
    assert share_equal(replace(batch, rig=replace(batch.rig, seed=1))) < 0.5
    monkeypatch.setitem(search._BAND_PIXELS, "cpu", 5 * 48)
    assert share_equal(batch) > 0.99


def test_a_later_reward_reaches_earlier_view_losses_but_no_candidate_loss():
    batch = plane_batch()
    steps = steps_of(untrained("paper"), batch, Schedule((3, 1, 1), views=1, exploration=0.5))
    truths = [Truth.of(batch, step.level.grid) for step in steps]
    perfect = [*steps[:-1], steps[-1]._replace(state=steps[-1].state._replace(planes=truths[-1].planes))]
    before, after = (torch.stack(view_losses(s, truths, baseline=False)) for s in (steps, perfect))
    assert (after > before).all()
    before, after = (paper_losses(s, batch, 0) for s in (steps, perfect))
    assert (before["depth"], before["normal"]) == (after["depth"], after["normal"])


def test_with_one_view_the_view_scorer_learns_from_its_own_loss_alone():
    network = untrained("paper").train()
    losses, weight = network.loss(plane_batch(), 0, 0), network.policy.view_scorer[0].weight
    from_planes, from_views = (
        torch.autograd.grad(loss, weight, retain_graph=True)[0].norm()
        for loss in (losses["depth"] + losses["normal"], losses["views"])
    )
    assert from_planes < 1e-4 * from_views


@pytest.mark.parametrize("preset", PRESETS)
def test_every_parameter_learns_and_missing_truth_is_harmless(preset):
    network, batch = untrained(preset).train(), plane_batch()
    known = (torch.arange(48) > 9).float()
    network.loss(replace(batch, depth=batch.depth * known, normal=batch.normal * known), 0, 0)["loss"].backward()
    idle = {name for name, p in network.named_parameters() if not (p.grad.isfinite().all() and p.grad.any())}
    assert idle <= {"policy.head.bias"}  # which a softmax ignores
    assert network.loss(replace(batch, depth=batch.depth * 0, normal=batch.normal * 0), 1, 0)["loss"] == 0


def test_the_shipped_preset_trains_on_crops_of_any_size():
    assert untrained("shipped").train().loss(plane_batch(width=45, height=30), 0, 0)["loss"].isfinite()


def test_the_trained_view_scorer_avoids_sources_in_which_the_pixel_is_hidden():
    batch, (reference, *sources) = cluttered_room(5)
    points = reference.photo.camera.unproject(reference.photo.camera.pixel_centres(), reference.truth.depth)
    behind = []
    for source in sources:
        pixels, depth = source.photo.camera.project(points)
        x, y = np.moveaxis(pixels.astype(int).clip(0, (127, 95)), -1, 0)
        behind.append(np.where((abs(pixels - (64, 48)) < (64, 48)).all(-1), depth / source.truth.depth[y, x], np.nan))
    behind = torch.from_numpy(np.stack(behind, -1))
    with torch.no_grad():
        visibility = steps_of(shipped(), batch, Schedule((6, 3, 2), views=2, exploration=0))[-1].choice.visibility[0]
    hidden, seen = behind > 1.05, behind < 1.01
    mixed = hidden.any(-1) & seen.any(-1)
    assert mixed.sum() > 200
    assert seen.take_along_dim(visibility.argmax(-1, keepdim=True), -1)[mixed].float().mean() > 0.75
    assert visibility[hidden].mean() < visibility[seen].mean()
    assert len(visibility.argmax(-1).unique()) == len(sources)


def test_the_shipped_weights_beat_their_untrained_self():
    batch, _ = cluttered_room(5)
    trained, fresh = (share_within(infer(network, batch), batch, 0.5) for network in (shipped(), untrained("shipped")))
    assert trained > fresh + 0.05


def test_the_shipped_weights_carry_a_plane_across_a_blank_area():
    batch = plane_batch(1, blank_radius=1.5, width=96, height=72)
    blank = (batch.reference[:, 0] * 255 - 90).abs() < 0.5
    assert blank.sum() > 900
    assert share_within(infer(shipped(), batch), replace(batch, depth=batch.depth * blank), 0.5) > 0.9

"""The converter, on a checkpoint with the names and shapes that the authors' source gives."""

import pytest
import torch
from plane_scenes import infer, plane_batch
from torch.nn import functional as F

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.models.patchmatch_rl.network import PatchMatchRL
from distmvs.models.weights import load_network
from distmvs.models.weights_conversion import convert

ENCODER = {"0_0": (8, 3, 7), "0_1": (8, 8, 3), "1_0": (16, 8, 5), "1_1": (16, 16, 3), "1_2": (16, 16, 3)}
ENCODER |= {"2_0": (32, 16, 5), "2_1": (32, 32, 3), "3_0": (64, 32, 5), "3_1": (64, 64, 3)}
PYRAMID = {"l3": (64, 64), "l3_2": (32, 64), "l2": (32, 32), "l2_1": (16, 32), "l1": (16, 16)}


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    state = {"propagator.kernel": torch.zeros(52, 4, 11, 11), "neigh_propagator.point_kernel": torch.zeros(12, 3, 3, 3)}

    def layer(name, *shape):
        state.update({f"{name}.weight": 0.2 * torch.randn(shape), f"{name}.bias": torch.randn(shape[0])})

    def batch_norm(name, width):
        layer(name, width)
        state.update({f"{name}.running_mean": torch.randn(width), f"{name}.running_var": 1 + torch.rand(width)})
        state[f"{name}.num_batches_tracked"] = torch.tensor(7)

    for name, (outputs, inputs, side) in ENCODER.items():
        state[f"feature_extractor.conv{name}.0.weight"] = 0.2 * torch.randn(outputs, inputs, side, side)
        batch_norm(f"feature_extractor.conv{name}.1", outputs)
    for name, shape in PYRAMID.items():
        layer(f"feature_extractor.conv_{name}", *shape, 1, 1)
    for level, width in ((1, 16), (2, 32), (3, 64)):
        layer(f"feat_scorer.projectors.{level}", width, width, 1)
    for index, shape in ((0, (8, 44, 5, 5)), (3, (8, 8, 3, 3)), (6, (1, 8, 1, 1))):
        layer(f"view_scorer.weighter.{index}", *shape)
    for index in (1, 4):
        batch_norm(f"view_scorer.weighter.{index}", 8)
    for index, side in enumerate((3, 1, 1)):
        layer(f"depth_regularizer.grus.{index}.gate_conv", 16, 16, side, side)
        layer(f"depth_regularizer.grus.{index}.output_conv", 8, 16, side, side)
        for norm in ("reset_gate_norm", "update_gate_norm", "output_norm"):
            layer(f"depth_regularizer.grus.{index}.{norm}", 8)
    layer("depth_regularizer.mlp", 1, 8, 1, 1)
    return state


def converted(tensors, folder):
    torch.save({"epoch": 3, "state_dict": tensors}, folder / "last.ckpt")
    convert("patchmatch-rl", Location.of(folder / "last.ckpt"), Location.of(folder / "ours.safetensors"))
    return load_network(PatchMatchRL, Location.of(folder / "ours.safetensors"))


def test_a_checkpoint_becomes_a_paper_network_that_drops_its_state(tensors, tmp_path):
    network = converted(tensors, tmp_path)
    assert (network.architecture.design, network.architecture.carry_state) == ("paper", False)
    assert infer(network, plane_batch(), iterations=(1, 1, 1)).depth.isfinite().all()


def test_a_converted_cell_computes_the_published_gru(tensors, tmp_path):
    def both(name):
        return tensors[f"depth_regularizer.grus.0.{name}.weight"], tensors[f"depth_regularizer.grus.0.{name}.bias"]

    x, state = torch.randn(2, 1, 8, 6, 7)
    reset, update = F.conv2d(torch.cat([x, state], 1), *both("gate_conv"), padding=1).chunk(2, 1)
    reset = F.group_norm(reset, 1, *both("reset_gate_norm")).sigmoid()
    update = F.group_norm(update, 1, *both("update_gate_norm")).sigmoid()
    new = F.conv2d(torch.cat([x, reset * state], 1), *both("output_conv"), padding=1)
    expected = update * state + (1 - update) * F.group_norm(new, 1, *both("output_norm")).tanh()
    torch.testing.assert_close(converted(tensors, tmp_path).policy.cells[0](x, state), expected)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("depth_regularizer.grus.1.update_gate_norm.bias", None, "is missing"),
        ("view_scorer.weighter.0.weight", torch.zeros(8, 34, 5, 5), "has shape"),
        ("depth_regularizer.grus.3.gate_conv.bias", torch.zeros(16), "is unexpected"),
    ],
)
def test_a_mismatch_is_refused_by_name(tensors, tmp_path, name, value, complaint):
    changed = {key: tensor for key, tensor in (tensors | {name: value}).items() if tensor is not None}
    with pytest.raises(InputError, match=f"{name} {complaint}"):
        converted(changed, tmp_path)
    assert not (tmp_path / "ours.safetensors").exists()

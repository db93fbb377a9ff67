"""Checkpoints with the names and shapes that the authors' public source gives them, and random values."""

from itertools import pairwise

import pytest
import torch

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.models.registry import model_spec
from distmvs.models.weights import load_network
from distmvs.models.weights_conversion import convert


def norm(name, width):
    return {f"{name}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}


def block(name, *shape, transposed=False):
    return {f"{name}.conv.weight": shape} | norm(f"{name}.bn", shape[transposed])


def biased(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def encoder(name, levels):
    shapes = block(f"{name}.conv0.0", 8, 3, 3, 3) | block(f"{name}.conv0.1", 8, 8, 3, 3)
    for level in range(1, levels):
        width = 8 << level
        shapes |= block(f"{name}.conv{level}.0", width, width // 2, 5, 5)
        shapes |= block(f"{name}.conv{level}.1", width, width, 3, 3)
        last = f"{name}.conv{level}.2"
        shapes |= block(last, width, width, 3, 3) if level < 3 else {f"{last}.weight": (64, 64, 3, 3)}
    return shapes


def transmvsnet():
    shapes = encoder("feature", 3) | biased("feature.inner1", 32, 16, 1, 1) | biased("feature.inner2", 32, 8, 1, 1)
    for scale, kernel, width in ((1, 1, 32), (2, 3, 16), (3, 3, 8)):
        name = f"feature.out{scale}"
        shapes |= block(f"{name}.0", 32, 32, kernel, kernel) | norm(f"{name}.2", 32) | norm(f"{name}.5", 32)
        for index, outputs in ((1, 32), (4, 32), (7, width)):
            shapes |= biased(f"{name}.{index}", outputs, 32, 3, 3)
            shapes |= biased(f"{name}.{index}.conv_offset_mask", 27, 32, 3, 3)
        name = f"cost_regularization.{scale - 1}"
        shapes[f"{name}.prob.weight"] = (1, 8, 3, 3, 3)
        for index, (inputs, outputs) in enumerate(pairwise((1, 8, 16, 16, 32, 32, 64, 64))):
            shapes |= block(f"{name}.conv{index}", outputs, inputs, 3, 3, 3)
        for index, inputs in ((7, 64), (9, 32), (11, 16)):
            shapes |= block(f"{name}.conv{index}", inputs, inputs // 2, 3, 3, 3, transposed=True)
    for index in range(8):
        name = f"FMT_with_pathway.FMT.layers.{index}"
        for part in ("query", "key", "value", "out"):
            shapes |= biased(f"{name}.attention.{part}_projection", 32, 32)
        shapes |= biased(f"{name}.linear1", 64, 32) | biased(f"{name}.linear2", 32, 64)
        shapes |= biased(f"{name}.norm1", 32) | biased(f"{name}.norm2", 32)
    for index, width in ((1, 16), (2, 8)):
        shapes[f"FMT_with_pathway.dim_reduction_{index}.weight"] = (width, 2 * width, 1, 1)
        shapes[f"FMT_with_pathway.smooth_{index}.weight"] = (width, width, 3, 3)
    name = "DepthNet.pixel_wise_net"
    shapes |= block(f"{name}.conv0", 16, 1, 1, 1, 1) | block(f"{name}.conv1", 8, 16, 1, 1, 1)
    return shapes | biased(f"{name}.conv2", 1, 8, 1, 1, 1)


def pointmvsnet():
    shapes = encoder("coarse_img_conv", 4) | encoder("flow_img_conv", 4)
    plain = {"0_1": (8, 64), "1_0": (16, 64), "2_0": (32, 16), "3_0": (64, 32)}
    for name, widths in (plain | {"1_1": (16, 16), "2_1": (32, 32), "3_1": (64, 64)}).items():
        shapes |= block(f"coarse_vol_conv.conv{name}", *widths, 3, 3, 3)
    for index, inputs in ((4, 64), (5, 32), (6, 16)):
        shapes |= block(f"coarse_vol_conv.conv{index}_0", inputs, inputs // 2, 3, 3, 3, transposed=True)
    for index, (inputs, width, outputs) in enumerate(((136, 32, 32), (32, 32, 64), (64, 64, 128))):
        shapes |= {f"flow_edge_conv.{index}.conv{n}.weight": (width, inputs, 1) for n in (1, 2)}
        shapes |= norm(f"flow_edge_conv.{index}.bn", outputs)
    for index, (inputs, outputs) in enumerate(pairwise((224, 64, 64, 16))):
        shapes |= block(f"flow_mlp.0.{index}", outputs, inputs, 1)
    shapes |= {"coarse_vol_conv.conv6_2.weight": (1, 8, 3, 3, 3), "flow_mlp.1.weight": (1, 16, 1)}
    return {f"module.{name}": shape for name, shape in shapes.items()}


def checkpoint(model):
    shapes = {"transmvsnet": transmvsnet, "pointmvsnet": pointmvsnet}[model]()
    return {name: torch.rand(shape) for name, shape in shapes.items()}


def converted(model, tensors, folder):
    torch.save({"epoch": 15, "model": tensors}, folder / "authors.ckpt")
    convert(model, Location.of(folder / "authors.ckpt"), Location.of(folder / "ours.safetensors"))
    return load_network(model_spec(model).network_class(), Location.of(folder / "ours.safetensors"))


def test_transmvsnet_layers_alternate_between_self_and_cross_attention(tmp_path):
    tensors = checkpoint("transmvsnet")
    network, layers = converted("transmvsnet", tensors, tmp_path), "FMT_with_pathway.FMT.layers"
    assert network.architecture == network.presets["paper"]
    assert torch.equal(network.transformer.within[1].key.weight, tensors[f"{layers}.2.attention.key_projection.weight"])
    assert torch.equal(network.transformer.across[3].narrow.bias, tensors[f"{layers}.7.linear2.bias"])
    assert torch.equal(network.photo.encoder[0][0][0].weight, tensors["feature.conv0.0.conv.weight"])


def test_pointmvsnet_then_takes_rgb(tmp_path):
    tensors = checkpoint("pointmvsnet")
    network, rgb = converted("pointmvsnet", tensors, tmp_path), torch.rand(1, 3, 8, 8)
    assert network.architecture == network.presets["paper"]
    assert torch.equal(network.flow.edges[1].theirs.weight, tensors["module.flow_edge_conv.1.conv2.weight"][..., 0])
    for ours, theirs in ((network.photo.encoder, "coarse"), (network.photo.flow_encoder, "flow")):
        expected = torch.conv2d(rgb.flip(1), tensors[f"module.{theirs}_img_conv.conv0.0.conv.weight"], padding=1)
        torch.testing.assert_close(ours[0][0][0](rgb), expected)


@pytest.mark.parametrize("model", ["transmvsnet", "pointmvsnet"])
@pytest.mark.parametrize("fault", ["is missing", "has shape", "is unexpected"])
def test_a_mismatch_is_refused_by_name(model, fault, tmp_path):
    tensors = checkpoint(model)
    name = next(name for name in tensors if name.endswith("conv1.1.conv.weight"))
    if fault == "is missing":
        del tensors[name]
    else:
        name += "2" if fault == "is unexpected" else ""
        tensors[name] = torch.zeros(3)
    with pytest.raises(InputError, match=f"{name.removeprefix('module.')} {fault}"):
        converted(model, tensors, tmp_path)
    assert not (tmp_path / "ours.safetensors").exists()

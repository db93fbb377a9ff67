"""Reads the authors' checkpoints (callmeray/PointMVSNet) into the `paper` preset."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from distmvs.models.layers.renaming import block_names, tensor_names
from distmvs.models.weights import load_renamed

_FIRST_CONVOLUTIONS = ("photo.encoder.0.0.0.weight", "photo.flow_encoder.0.0.0.weight")


def _module_names() -> dict[str, str]:
    names = {"unet.logit": "coarse_vol_conv.conv6_2", "flow.cost": "flow_mlp.1"}
    for ours, theirs in (("photo.", "coarse_img_conv"), ("photo.flow_", "flow_img_conv")):
        names[f"{ours}head"] = f"{theirs}.conv3.2"
        for level in range(4):
            for i in range(3):
                names |= block_names(f"{ours}encoder.{level}.{i}", f"{theirs}.conv{level}.{i}")
            names |= block_names(f"unet.plain.{level}", f"coarse_vol_conv.conv{level}_1")
    for i in range(3):
        names |= block_names(f"unet.down.{i}", f"coarse_vol_conv.conv{i + 1}_0")
        names[f"unet.up.{i}"] = f"coarse_vol_conv.conv{6 - i}_0.conv"
        names[f"unet.up_norm.{i}"] = f"coarse_vol_conv.conv{6 - i}_0.bn"
        names |= block_names(f"flow.mlp.{i}", f"flow_mlp.0.{i}")
        for part, name in (("own", "conv1"), ("theirs", "conv2"), ("norm", "bn")):
            names[f"flow.edges.{i}.{part}"] = f"flow_edge_conv.{i}.{name}"
    return names


MODULE_NAMES = _module_names()


def load_authors(network: nn.Module, tensors: Mapping[str, Tensor], file: object) -> None:
    """Their point layers are 1D convolutions of width 1, and their photos are BGR."""
    flat = {name: t.squeeze(2) if t.ndim == 3 else t for name, t in tensors.items()}
    load_renamed(network, flat, tensor_names(network, MODULE_NAMES), file)
    with torch.no_grad():
        for weight in map(network.get_parameter, _FIRST_CONVOLUTIONS):
            weight.copy_(weight.flip(1))

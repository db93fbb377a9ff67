"""Reads the authors' weights, as leejaeyong7/RMVSNet-Pytorch ported them from TensorFlow."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from distmvs.models.layers.renaming import tensor_names
from distmvs.models.weights import load_renamed

_FED_THE_PHOTO = ("extractor.down.0.0.weight", "extractor.side.0.0.0.weight")


def load_authors(network: nn.Module, tensors: Mapping[str, Tensor], file: object) -> None:
    """Their pixel centres are ours. Their photos are BGR, which reversing two layers' inputs undoes."""
    load_renamed(network, _with_joined_gate_norms(tensors), tensor_names(network, _module_names()), file)
    with torch.no_grad():
        for weight in map(network.get_parameter, _FED_THE_PHOTO):
            weight.copy_(weight.flip(1))


def _module_names() -> dict[str, str]:
    blocks = {f"down.{level}": f"conv{level + 1}_0" for level in range(4)}
    blocks |= {f"up.{level}": f"conv{level + 5}_0" for level in range(4)}
    blocks |= {f"head.{i}": f"conv{9 + i // 3}_{i % 3}" for i in range(5)}
    for i in range(2):
        blocks |= {f"side.{level}.{i}": f"conv{level}_{i + 1}" for level in range(5)}
        blocks |= {f"merge.{level}.{i}": f"conv{level + 5}_{i + 1}" for level in range(4)}
    names = {f"extractor.{ours}.{i}": f"feature_extractor.{name}.{i}" for ours, name in blocks.items() for i in (0, 1)}
    parts = {"gates": "gate_conv", "candidate": "output_conv", "candidate_norm": "output_norm"}
    parts["gate_norm"] = "reset_gate_norm"
    for level in range(3):
        names |= {f"regulariser.grus.{level}.{ours}": f"gru{level + 1}.{name}" for ours, name in parts.items()}
    return names | {"extractor.head.5": "feature_extractor.conv10_2", "regulariser.logit": "prob_conv"}


def _with_joined_gate_norms(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Our one norm of two groups is their reset gate's followed by their update gate's."""
    joined = dict(tensors)
    for reset in tensors:
        update = reset.replace("reset_gate_norm", "update_gate_norm")
        if update != reset and update in tensors:
            joined[reset] = torch.cat([tensors[reset].flatten(), joined.pop(update).flatten()])
    return joined

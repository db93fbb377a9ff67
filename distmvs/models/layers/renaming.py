"""Helps to match a network's tensors with those of a checkpoint that another program wrote."""

from collections.abc import Mapping

from torch import nn


def block_names(ours: str, theirs: str) -> dict[str, str]:
    """For a convolution and its batch norm, where the checkpoint calls them `conv` and `bn`."""
    return {f"{ours}.0": f"{theirs}.conv", f"{ours}.1": f"{theirs}.bn"}


def tensor_names(network: nn.Module, module_names: Mapping[str, str]) -> dict[str, str]:
    """The checkpoint's name for each of the network's tensors, from its name for each module."""
    parts = {name: name.rpartition(".") for name in network.state_dict() if not name.endswith("num_batches_tracked")}
    return {name: f"{module_names[module]}.{leaf}" for name, (module, _, leaf) in parts.items()}

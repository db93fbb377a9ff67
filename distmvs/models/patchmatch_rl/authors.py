"""Where the authors' checkpoint keeps each tensor of the `paper` preset."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from distmvs.models.weights import load_renamed

_PREFIXES = {
    r"encoder\.(\d)\.(\d)\.": r"feature_extractor.conv\1_\2.",
    r"pyramid\.lateral\.0\.": "feature_extractor.conv_l1.",
    r"pyramid\.lateral\.1\.": "feature_extractor.conv_l2.",
    r"pyramid\.lateral\.2\.": "feature_extractor.conv_l3.",
    r"pyramid\.reduce\.0\.": "feature_extractor.conv_l2_1.",
    r"pyramid\.reduce\.1\.": "feature_extractor.conv_l3_2.",
    r"projections\.0\.": "feat_scorer.projectors.1.",
    r"projections\.1\.": "feat_scorer.projectors.2.",
    r"projections\.2\.": "feat_scorer.projectors.3.",
    r"view_scorer\.": "view_scorer.weighter.",
    r"cells\.(\d)\.gates\.": r"depth_regularizer.grus.\1.gate_conv.",
    r"cells\.(\d)\.gate_norm\.": r"depth_regularizer.grus.\1.reset_gate_norm.",
    r"cells\.(\d)\.candidate\.": r"depth_regularizer.grus.\1.output_conv.",
    r"cells\.(\d)\.candidate_norm\.": r"depth_regularizer.grus.\1.output_norm.",
    r"head\.": "depth_regularizer.mlp.",
}
_CONSTANTS = ("propagator.", "neigh_propagator.")  # one-hot kernels that only shift maps


def load_authors(policy: nn.Module, tensors: Mapping[str, Tensor], file: object) -> None:
    """The authors normalise the reset and the update gate in two layers, where `ConvGRU` has one with two groups."""
    own = policy.state_dict()
    parts: dict[str, list[str]] = {}
    for name in own:
        if not name.endswith("num_batches_tracked"):
            theirs = next(re.sub(old, new, name) for old, new in _PREFIXES.items() if re.match(old, name))
            parts[name] = [theirs, theirs.replace("reset_", "update_")] if "gate_norm" in name else [theirs]

    # A stand-in with the authors' layout, so that each mismatch is refused by the name that their file gives it.
    layout, names = nn.Module(), {}
    for name, pieces in parts.items():
        for theirs, piece in zip(pieces, own[name].chunk(len(pieces)), strict=True):
            names[theirs.replace(".", "_")] = theirs
            layout.register_buffer(theirs.replace(".", "_"), piece.clone())
    load_renamed(layout, {name: t for name, t in tensors.items() if not name.startswith(_CONSTANTS)}, names, file)
    policy.load_state_dict(own | {name: torch.cat([tensors[t] for t in pieces]) for name, pieces in parts.items()})

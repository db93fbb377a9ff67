"""What the authors' checkpoints (megvii-research/TransMVSNet) call each tensor of the `paper` preset."""

from distmvs.models.layers.renaming import block_names

_ATTENTION = {
    "query": "attention.query_projection",
    "key": "attention.key_projection",
    "value": "attention.value_projection",
    "merge": "attention.out_projection",
    "widen": "linear1",
    "narrow": "linear2",
    "attention_norm": "norm1",
    "output_norm": "norm2",
}


def _module_names() -> dict[str, str]:
    names = {"stages.0.weigh.2": "DepthNet.pixel_wise_net.conv2"}
    for i in range(2):
        names |= block_names(f"stages.0.weigh.{i}", f"DepthNet.pixel_wise_net.conv{i}")
        names[f"photo.lateral.{i}"] = f"feature.inner{i + 1}"
        names[f"pathway.reduce.{i}"] = f"FMT_with_pathway.dim_reduction_{i + 1}"
        names[f"pathway.smooth.{i}"] = f"FMT_with_pathway.smooth_{i + 1}"
    for layer in range(8):
        ours = f"transformer.{('within', 'across')[layer % 2]}.{layer // 2}"
        names |= {f"{ours}.{part}": f"FMT_with_pathway.FMT.layers.{layer}.{name}" for part, name in _ATTENTION.items()}
    for scale in range(3):
        ours, theirs = f"photo.receptive_field.{scale}", f"feature.out{scale + 1}"
        names |= block_names(f"{ours}.0", f"{theirs}.0")
        names |= {f"{ours}.{i}": f"{theirs}.{i}" for i in (1, 2, 4, 5, 7)}
        names |= {f"{ours}.{i}.steering": f"{theirs}.{i}.conv_offset_mask" for i in (1, 4, 7)}
        for i in range(3):
            names |= block_names(f"photo.encoder.{scale}.{i}", f"feature.conv{scale}.{i}")
        names |= _unet_names(f"stages.{scale}.unet", f"cost_regularization.{scale}")
    return names


def _unet_names(ours: str, theirs: str) -> dict[str, str]:
    names = {f"{ours}.logit": f"{theirs}.prob"} | block_names(f"{ours}.plain.0", f"{theirs}.conv0")
    for level in range(3):
        names |= block_names(f"{ours}.down.{level}", f"{theirs}.conv{2 * level + 1}")
        names |= block_names(f"{ours}.plain.{level + 1}", f"{theirs}.conv{2 * level + 2}")
        names[f"{ours}.up.{level}"] = f"{theirs}.conv{11 - 2 * level}.conv"
        names[f"{ours}.up_norm.{level}"] = f"{theirs}.conv{11 - 2 * level}.bn"
    return names


MODULE_NAMES = _module_names()

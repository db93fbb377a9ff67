"""Matching costs over depth hypotheses.

Given a `device`, each runs as a fused kernel, many times faster and without gradients. Hypotheses are inverse
depths, [B, D, H, W] or, for planes, [B, D, 1, 1]. Results are float32.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from distmvs.kernels.device import Device
from distmvs.kernels.feature_matching import correlation_kernel, moments_kernel
from distmvs.models.layers.warping import project, sample


def correlation(
    reference: Tensor, source: Tensor, warp: Tensor, inverse_depth: Tensor, groups: int, device: Device | None = None
) -> Tensor:
    """The mean product over each group of channels, [B, G, D, H, W], of [B, C, H, W] and the warped [B, C, Hs, Ws]."""
    batch, channels, height, width = reference.shape
    hypotheses = inverse_depth.expand(batch, -1, height, width)
    if device is None:
        products = sample(source, project(warp, hypotheses)) * reference.float()[:, :, None]
        return products.unflatten(1, (groups, -1)).mean(2)
    out = hypotheses.new_empty(*hypotheses.shape, groups)
    for parts in zip(texels(reference), texels(source), warp, inverse_depth, out, strict=True):
        arrays = (device.share(part.contiguous()) for part in parts)
        device.launch(correlation_kernel(channels, groups), (height, width), *arrays)
    return out.permute(0, 4, 1, 2, 3)


def variance(
    reference: Tensor, sources: Sequence[Tensor], warps: Tensor, inverse_depth: Tensor, device: Device | None = None
) -> Tensor:
    """Each channel's variance over the reference and the warped sources, [B, C, D, H, W]. Warps are [B, S, 3, 4]."""
    batch, channels, height, width = reference.shape
    hypotheses = inverse_depth.expand(batch, -1, height, width)
    views = len(sources) + 1
    # Moments are taken about the reference, which keeps float32 exact where views agree.
    if device is None:
        centre = reference.float()[:, :, None]
        gaps = [sample(source, project(warps[:, s], hypotheses)) - centre for s, source in enumerate(sources)]
        first, second = sum(gaps[1:], gaps[0]), sum((gap.square() for gap in gaps[1:]), gaps[0].square())
        return second / views - (first / views).square()
    first, second = hypotheses.new_zeros(2, *hypotheses.shape, channels)
    centre = texels(reference)
    for s, source in enumerate(sources):
        for parts in zip(centre, texels(source), warps[:, s], inverse_depth, first, second, strict=True):
            device.launch(moments_kernel(channels), (height, width), *(device.share(p.contiguous()) for p in parts))
    return second.div_(views).addcmul_(first, first, value=-1 / views**2).permute(0, 4, 1, 2, 3)


def texels(features: Tensor) -> Tensor:
    """[B, C, H, W] as contiguous float32 [B, H, W, C]. Free for features that are channels-last float32 already."""
    return features.detach().permute(0, 2, 3, 1).to(torch.float32).contiguous()

import pytest
import torch

from distmvs.models.layers.precision import mixed_precision
from distmvs.models.layers.unet3d import UNet3d


@pytest.mark.parametrize("depth", [2, 4, 5])
def test_bfloat16_gradients_follow_float32_ones_at_any_depth(depth):
    torch.manual_seed(0)
    net, volume, gradients = UNet3d(8, (16, 32)), torch.randn(2, 8, depth, 9, 12), []
    for wanted in (False, True):
        with mixed_precision("cpu", wanted):
            logits = net(volume)
        gradients.append(torch.autograd.grad(logits.float().square().mean(), list(net.parameters())))
    assert logits.shape == (2, depth, 9, 12)
    for exact, rounded in zip(*gradients, strict=True):
        assert (exact - rounded).norm() < 0.3 * exact.norm()

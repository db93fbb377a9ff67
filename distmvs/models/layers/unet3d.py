"""The 3D U-Net that turns a cost volume into logits."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from distmvs.models.layers.precision import full_precision


class _Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, torch 2.13 gives wrong bfloat16 weight gradients for a volume that is exactly two deep.
        if self.training and x.is_cpu and x.shape[2] == 2:
            return full_precision(super().forward)(x.float())
        return super().forward(x)


def conv3d_bn_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = _Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class UNet3d(nn.Module):
    """Each level has a stride-2 convolution and a plain one, whose output is its skip.

    The next level starts from that skip or, with `side_branches`, from what went into the plain convolution.
    """

    def __init__(self, inputs: int, widths: Sequence[int] = (8, 16, 32, 64), side_branches: bool = False) -> None:
        super().__init__()
        self.side_branches = side_branches
        trunk = [inputs if side_branches else widths[0], *widths[1:]]
        self.plain = nn.ModuleList(conv3d_bn_relu(i, o) for i, o in zip([inputs, *widths[1:]], widths, strict=True))
        self.down = nn.ModuleList(conv3d_bn_relu(i, o, stride=2) for i, o in pairwise(trunk))
        self.up = nn.ModuleList(nn.ConvTranspose3d(i, o, 3, 2, 1, bias=False) for o, i in pairwise(widths))
        self.up_norm = nn.ModuleList(nn.BatchNorm3d(width) for width in widths[:-1])
        self.logit = _Conv3d(widths[0], 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, D, H, W] of any size to logits [B, D, H, W]."""
        skips = [self.plain[0](x)]
        for level, down in enumerate(self.down, 1):
            x = down(x if self.side_branches else skips[-1])
            skips.append(self.plain[level](x))
        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            x = skip + self.up_norm[level](self.up[level](x, skip.shape[2:])).relu()
        return self.logit(x)[:, 0]

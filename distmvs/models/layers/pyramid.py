"""The image encoder and the feature pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F


class Layer(NamedTuple):
    kernel: int
    width: int
    dilation: int = 1


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """At stride 2 an even kernel keeps pixel centres where the camera has them; an odd one is half a pixel off."""
    padding = dilation * (kernel - 1) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel - 1) // 2, dilation)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class Encoder(nn.ModuleList):
    """A map per level. Each level's first layer halves the size, but for level 0, where its stride is given."""

    def __init__(
        self,
        levels: Sequence[Sequence[tuple[int, ...]]],
        inputs: int = 3,
        first_stride: int = 1,
        normalised: bool = True,
    ) -> None:
        super().__init__()
        self.widths = []
        for level, layers in enumerate(levels):
            blocks = []
            for index, (kernel, width, dilation) in enumerate(Layer(*layer) for layer in layers):
                stride = 1 if index else 2 if level else first_stride
                blocks.append((conv_bn_relu if normalised else conv_relu)(inputs, width, kernel, stride, dilation))
                inputs = width
            self.append(nn.Sequential(*blocks))
            self.widths.append(inputs)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Finest first."""
        maps = []
        for level in self:
            x = level(x)
            maps.append(x)
        return maps


class FeaturePyramid(nn.Module):
    """Top-down: a level is its own map plus the enlarged level above, each through a 1 x 1 convolution."""

    def __init__(self, inputs: Sequence[int], outputs: Sequence[int], enlarge: str = "nearest") -> None:
        super().__init__()
        self.enlarge = enlarge
        self.lateral = nn.ModuleList(nn.Conv2d(i, o, 1) for i, o in zip(inputs, outputs, strict=True))
        self.reduce = nn.ModuleList(nn.Conv2d(i, o, 1) for i, o in zip(outputs[1:], outputs, strict=False))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Both lists are finest first."""
        levels = [self.lateral[-1](maps[-1])]
        for index in reversed(range(len(self.reduce))):
            above = F.interpolate(self.reduce[index](levels[0]), maps[index].shape[-2:], mode=self.enlarge)
            levels.insert(0, self.lateral[index](maps[index]) + above)
        return levels


def halved(maps: Tensor) -> Tensor:
    """The means of 2 x 2 blocks of [..., H, W]. For few channels this is several times faster than `avg_pool2d`."""
    rows = maps[..., ::2, :] + maps[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def standardise(images: Tensor) -> Tensor:
    """Each channel of [B, C, H, W] to zero mean and unit variance."""
    centred = images - images.mean((2, 3), keepdim=True)
    return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-8).rsqrt()


def local_contrast(images: Tensor, cell: int = 8) -> Tensor:
    """[B, C, H, W] less its local mean, over its local spread. A crop gives what the whole photo would."""

    def blurred(x: Tensor) -> Tensor:
        coarse = F.avg_pool2d(F.avg_pool2d(x, cell // 2, ceil_mode=True), 3, 1, 1, count_include_pad=False)
        return F.interpolate(coarse, x.shape[-2:], mode="bilinear")

    detail = images - blurred(images)
    return detail * (blurred(detail.square()).mean(1, keepdim=True) + 1e-4).rsqrt()

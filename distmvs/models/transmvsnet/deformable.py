"""Modulated deformable convolution, in plain torch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TAPS = [(row, column) for row in range(3) for column in range(3)]


class DeformableConv(nn.Conv2d):
    """A 3×3 convolution that moves and weighs its taps at each pixel. Fresh, it moves none and halves them all."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.steering = nn.Conv2d(inputs, 3 * len(_TAPS), 3, padding=1)  # (dy, dx) per tap, then a mask per tap
        for parameter in self.steering.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """[B, inputs, H, W] to [B, outputs, H, W], one tap at a time, so that memory is not ninefold."""
        height, width = features.shape[-2:]
        steering = self.steering(features).float()
        offsets, masks = steering[:, : 2 * len(_TAPS)].unbind(1), steering[:, 2 * len(_TAPS) :].sigmoid().split(1, 1)
        y = torch.arange(height, device=features.device)[:, None] + 0.5
        x = torch.arange(width, device=features.device) + 0.5
        features = features.float()

        def tap(index: int, row: int, column: int) -> Tensor:
            dy, dx = offsets[2 * index : 2 * index + 2]  # [B, H, W]
            grid = torch.stack([(x + column - 1 + dx) * (2 / width), (y + row - 1 + dy) * (2 / height)], dim=-1) - 1
            sampled = F.grid_sample(features, grid, align_corners=False) * masks[index]
            return F.conv2d(sampled, self.weight[:, :, row, column, None, None], None if index else self.bias)

        total = tap(0, *_TAPS[0])
        for index in range(1, len(_TAPS)):
            total = total + tap(index, *_TAPS[index])
        return total

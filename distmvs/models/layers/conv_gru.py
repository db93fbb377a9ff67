"""The convolutional GRU."""

import torch
from torch import Tensor, nn


class ConvGRU(nn.Module):
    """`normalised` puts a one-group GroupNorm before each gate, which makes every pixel depend on the whole map."""

    def __init__(self, inputs: int, hidden: int, kernel: int = 3, normalised: bool = True) -> None:
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Conv2d(inputs + hidden, 2 * hidden, kernel, padding=kernel // 2)  # reset, then update
        self.candidate = nn.Conv2d(inputs + hidden, hidden, kernel, padding=kernel // 2)
        self.gate_norm = nn.GroupNorm(2, 2 * hidden) if normalised else nn.Identity()
        self.candidate_norm = nn.GroupNorm(1, hidden) if normalised else nn.Identity()

    def forward(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        """Input [B, inputs, H, W] and the last state [B, hidden, H, W], or None for zeros, to the next state."""
        if state is None:
            state = x.new_zeros(len(x), *x.shape[2:], self.hidden).permute(0, 3, 1, 2)
        reset, update = self.gate_norm(self.gates(torch.cat([x, state], 1))).sigmoid().chunk(2, 1)
        candidate = self.candidate_norm(self.candidate(torch.cat([x, reset * state], 1))).tanh()
        return torch.lerp(candidate, state.to(candidate.dtype), update)

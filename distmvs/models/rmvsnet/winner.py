"""The best plane so far."""

import torch
from torch import Tensor

_NEVER = -1e4  # the logit of the planes beyond both ends


class RunningWinner:
    """Takes logits a few planes at a time, and keeps only what a softmax over all of them would say of its peak."""

    def __init__(self, batch: int, height: int, width: int, device: torch.device) -> None:
        self._last_two = torch.full((batch, 2, height, width), _NEVER, device=device)
        self._peak = torch.full((batch, 3, height, width), _NEVER, device=device)  # the winner and both neighbours
        self._index = torch.zeros(batch, 1, height, width, device=device)
        self._log_total = self._peak[:, :1].clone()
        self._seen = 0

    def update(self, logits: Tensor) -> None:
        """The next planes' logits, [B, D, H, W]. A plane is judged once the one after it is known."""
        window = torch.cat([self._last_two, logits.detach().float()], 1)
        best, at = window[:, 1:-1].max(1, keepdim=True)
        better = best > self._peak[:, 1:2]
        self._peak = torch.where(better, window.gather(1, torch.cat([at, at + 1, at + 2], 1)), self._peak)
        self._index = torch.where(better, at + (self._seen - 1), self._index)
        self._log_total = torch.logaddexp(self._log_total, window[:, 2:].logsumexp(1, keepdim=True))
        self._last_two, self._seen = window[:, -2:].clone(), self._seen + logits.shape[1]

    def result(self, sub_plane: bool) -> tuple[Tensor, Tensor]:
        """The winner's index and probability, [B, H, W]; with `sub_plane`, its mean and sum with its neighbours."""
        self.update(torch.full_like(self._index, _NEVER))
        before, own, after = (self._peak - self._log_total).exp().unbind(1)
        if not sub_plane:
            return self._index[:, 0], own
        total = before + own + after
        return self._index[:, 0] + (after - before) / total, total

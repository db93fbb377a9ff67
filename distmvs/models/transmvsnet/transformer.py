"""The feature-matching transformer: each view attends to itself, and each source to the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def position_codes(channels: int, height: int, width: int, device: torch.device) -> Tensor:
    """[C, H, W]: sine and cosine of x, then of y, at falling frequencies. Pixels count from 1."""
    frequencies = 10000 ** -(torch.arange(channels // 4, device=device) / (channels // 4))[:, None, None]
    y, x = torch.meshgrid(*(torch.arange(1, size + 1, device=device) for size in (height, width)), indexing="ij")
    x, y = x * frequencies, y * frequencies  # [C / 4, H, W]
    return torch.stack([x.sin(), x.cos(), y.sin(), y.cos()], dim=1).flatten(0, 1)


def linear_attention(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """Queries [B, N, C] on keys and values [B, M, C], in time and memory linear in N and M.

    The heads are the diagonal blocks of one C×C summary: one dense product is far quicker than many tiny ones.
    """
    head = torch.arange(queries.shape[-1], device=queries.device) // (queries.shape[-1] // heads)
    same_head = head[:, None] == head  # [C, C]
    with torch.autocast(queries.device.type, enabled=False):  # these sums run over the whole image
        queries, keys = F.elu(queries.float()) + 1, F.elu(keys.float()) + 1
        summary = keys.mT @ values.float() * same_head  # [B, C, C]
        normaliser = keys.sum(dim=1)[..., None] * same_head
        return queries @ summary / (queries @ normaliser + 1e-6)


class AttentionLayer(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(channels, channels) for _ in range(4))
        self.widen, self.narrow = nn.Linear(channels, 2 * channels), nn.Linear(2 * channels, channels)
        self.attention_norm, self.output_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        """Tokens [B, N, C] after attending to the context [B, M, C]."""
        message = linear_attention(self.query(tokens), self.key(context), self.value(context), self.heads)
        tokens = self.attention_norm(tokens + self.merge(message))
        return self.output_norm(tokens + self.narrow(F.relu(self.widen(tokens))))

    def start_as_identity(self) -> None:
        """But for its normalisation, so that features match from the first step of training."""
        for parameter in (*self.merge.parameters(), *self.narrow.parameters()):
            nn.init.zeros_(parameter)


class MatchingTransformer(nn.Module):
    """Alternating self- and cross-attention. The reference skips the second kind, so no source changes it."""

    def __init__(self, channels: int, heads: int, rounds: int, positions: bool) -> None:
        super().__init__()
        self.positions = positions
        self.within = nn.ModuleList(AttentionLayer(channels, heads) for _ in range(rounds))
        self.across = nn.ModuleList(AttentionLayer(channels, heads) for _ in range(rounds))

    def forward(self, reference: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
        """Maps [B, C, H, W] of any sizes to the same, the reference's first."""
        contexts = [self._tokens(reference)]
        for layer in self.within:
            contexts.append(layer(contexts[-1], contexts[-1]))
        results = [contexts[-1]]
        for source in sources:
            tokens = self._tokens(source)
            for within, across, context in zip(self.within, self.across, contexts[1:], strict=True):
                tokens = across(within(tokens, tokens), context)
            results.append(tokens)
        return [t.mT.unflatten(2, view.shape[2:]) for t, view in zip(results, (reference, *sources), strict=True)]

    def _tokens(self, features: Tensor) -> Tensor:
        if self.positions:
            _, channels, height, width = features.shape
            features = features + position_codes(channels, height, width, features.device)
        return features.flatten(2).mT

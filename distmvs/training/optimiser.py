"""The optimiser, and the schedule of its rate."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from distmvs.models.network import Recipe

WARM_UP_STEPS = 50
WEIGHT_DECAY = 0.02
_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Newton-Schulz coefficients of Muon (Jordan et al., 2024)


def rate_factor(step: int, progress: float) -> float:
    """Up over the first steps, level, then down to almost nothing over the last 70%."""
    return min((step + 1) / WARM_UP_STEPS, 1) * min(max((1 - progress) / 0.7, 0.01), 1)


class Optimiser:
    """AdamW, and where the recipe says so Muon for the layers that have several inputs and outputs."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.peak_rate = recipe.learning_rate
        parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._matrices = {
            name: p
            for name, p in parameters.items()
            if recipe.optimiser == "muon" and p.ndim > 1 and min(len(p), p[0].numel()) >= 8
        }
        self._momenta = {name: torch.zeros_like(p) for name, p in self._matrices.items()}
        self._others = {name: p for name, p in parameters.items() if name not in self._matrices}
        groups = [
            {
                "params": [p for p in self._others.values() if (p.ndim > 1) == decays],
                "weight_decay": WEIGHT_DECAY * decays,
            }
            for decays in (True, False)
        ]
        self._adam = torch.optim.AdamW(groups, betas=(_MOMENTUM, 0.99), fused=True)

    @torch.no_grad()
    def step(self, factor: float) -> None:
        rate = self.peak_rate * factor
        for group in self._adam.param_groups:
            group["lr"] = rate
        self._adam.step()
        by_shape = defaultdict(list)
        for name, p in self._matrices.items():
            if p.grad is not None:
                update = p.grad.lerp(self._momenta[name].lerp_(p.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                by_shape[update.shape].append((p, update))
        for shape, members in by_shape.items():
            updates = _orthogonalised(torch.stack([update for _, update in members]))
            for (p, _), update in zip(members, updates, strict=True):
                # Scaled to the size of a typical AdamW update, so that one rate suits both.
                p.mul_(1 - rate * WEIGHT_DECAY).sub_(update.reshape(p.shape), alpha=rate * 0.2 * math.sqrt(max(shape)))

    def state(self) -> dict[str, Tensor]:
        adam = {
            f"{key}/{name}": v for name, p in self._others.items() for key, v in self._adam.state.get(p, {}).items()
        }
        return adam | {f"momentum/{name}": value for name, value in self._momenta.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for path, value in state.items():
            key, _, name = path.partition("/")
            if key == "momentum":
                self._momenta[name].copy_(value)
            else:
                p = self._others[name]
                self._adam.state[p][key] = value.to(p.device) if key == "step" else torch.empty_like(p).copy_(value)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """[N, R, C] with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

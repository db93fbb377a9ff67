"""The PatchMatch loop, coarse to fine, around a policy that chooses views and planes.

Letters in shapes: h the rows of a band, S sources, K chosen views, N candidates, M the size of a match.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from distmvs.kernels.device import Device
from distmvs.kernels.patch_correlation import INSIDE
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Features
from distmvs.models.patchmatch_rl.matching import Matcher
from distmvs.models.patchmatch_rl.planes import Grid


@dataclass(frozen=True)
class Schedule:
    iterations: tuple[int, int, int]  # at the coarsest level, at each middle one, at the finest
    views: int  # K
    uniform_views: bool = False
    carry_state: bool = True
    exploration: float | None = None  # in training, the chance that a plane is drawn; views then always are


class Level(NamedTuple):
    grid: Grid
    matcher: Matcher
    guide: Any  # what the policy derives from the reference alone


class State(NamedTuple):
    planes: Tensor  # [B, H, W, 3]
    memory: Tensor  # [B, H, W, C] the plane scorer's hidden state
    certainty: Tensor  # [B, H, W] the logit of the confidence
    evidence: Tensor  # [B, H, W] in [0, 1]: how strongly the pixel claims what it lands on in the sources
    age: int  # iterations so far at this level


class Proposal(NamedTuple):
    candidates: Tensor  # [B, h, W, N, 3], the pixel's own plane first
    cues: Tensor  # [B, h, W, N, C] how each suits the neighbours
    context: Tensor  # [B, h, W, C] what the scorer knows of the pixel
    fits: Tensor | None = None  # [B, h, W, F, 3] those candidates that have a gradient


class Choice(NamedTuple):
    """All that one iteration decided for a band."""

    visibility: Tensor  # [B, h, W, S] logits
    views: Tensor  # [B, h, W, K]
    weights: Tensor  # [B, h, W, K]
    proposal: Proposal
    scores: Tensor  # [B, h, W, N]
    traces: Tensor  # [B, h, W, N, C] what scoring each candidate leaves for the hidden state
    winner: Tensor  # [B, h, W]


class Step(NamedTuple):
    level: Level
    state: State  # after the iteration
    choice: Choice | None  # kept only while exploring


class Policy(nn.Module, ABC):
    """The learned parts of a preset."""

    spacing: ClassVar[int]  # between a patch's taps
    memory_size: ClassVar[int]
    banded: ClassVar[bool]  # whether choices depend on no other pixel's, so that a map can be taken band by band

    @abstractmethod
    def inference(self, sources: int) -> Schedule:
        """What settings that are left out stand for."""

    @abstractmethod
    def features(self, images: Tensor) -> Features:
        """A map for each level, finest first, and then whatever else `guide` needs."""

    @abstractmethod
    def strides(self, rig: Rig) -> list[int]:
        """Of the levels to search, finest first."""

    @abstractmethod
    def guide(self, reference: Features, index: int) -> tuple[Tensor, Any]:
        """A level's patch attention [B, H, W, 9], and its `Level.guide`."""

    @abstractmethod
    def propose(
        self, level: Level, state: State, rows: slice, generator: torch.Generator | None, seed: int
    ) -> Proposal:
        """Random numbers come from `generator`, or from `seed`, which is the same for all bands of an iteration."""

    @abstractmethod
    def visibility(self, matches: Tensor, priors: Tensor, proposal: Proposal) -> Tensor:
        """The current plane's matches [B, h, W, S, M] and priors [B, h, W, S, 4] to logits [B, h, W, S]."""

    @abstractmethod
    def score(self, matches: Tensor, weights: Tensor, proposal: Proposal) -> tuple[Tensor, Tensor]:
        """View-weighted matches [B, h, W, N, M] to `Choice.scores` and `Choice.traces`."""

    @abstractmethod
    def remember(self, level: Level, state: State, planes: Tensor, trace: Tensor, match: Tensor) -> State:
        """The next state, from the whole map's winners."""

    def prepare(self, level: Level, state: State) -> None:
        """Called before each iteration."""


_BAND_PIXELS = {"cpu": 1 << 12, "cuda": 1 << 19}  # on the CPU, so that a band's tensors stay in the cache


def search(
    policy: Policy,
    reference: Features,
    sources: Sequence[Features],
    rig: Rig,
    schedule: Schedule,
    device: Device,
    generator: torch.Generator | None = None,
) -> Iterator[Step]:
    """Yields after each iteration."""
    strides, state = policy.strides(rig), None
    for index in reversed(range(len(strides))):
        grid = Grid(rig, strides[index], *reference[index].shape[-2:])
        attention, guide = policy.guide(reference, index)
        maps = [source[index] for source in sources]
        level = Level(grid, Matcher(grid, reference[index], maps, attention, policy.spacing, device), guide)
        iterations = schedule.iterations[0 if state is None else 1 if index else 2]
        state = _first_state(grid, policy.memory_size, generator) if state is None else _enlarged(state, grid)
        for _ in range(iterations):
            state, choice = _iterate(policy, level, state, schedule, generator)
            yield Step(level, state, choice)


def _first_state(grid: Grid, memory_size: int, generator: torch.Generator | None) -> State:
    planes = grid.random_planes(generator)
    zeros = planes.new_zeros(planes.shape[:3])
    return State(planes, planes.new_zeros(*zeros.shape, memory_size), zeros - 3, zeros, 0)


def _enlarged(state: State, grid: Grid) -> State:
    certainty, evidence = (grid.nearest(values[..., None])[..., 0] for values in (state.certainty, state.evidence))
    return State(grid.enlarged(state.planes), grid.nearest(state.memory), certainty, evidence, 0)


def _iterate(
    policy: Policy, level: Level, state: State, schedule: Schedule, generator: torch.Generator | None
) -> tuple[State, Choice | None]:
    if not schedule.carry_state:
        state = state._replace(memory=torch.zeros_like(state.memory))
    policy.prepare(level, state)
    seed = int(torch.randint(1 << 31, (), generator=generator))
    grid, exploring = level.grid, schedule.exploration is not None
    band = max(_BAND_PIXELS[state.planes.device.type] // grid.width, 1)
    band = band if policy.banded and not exploring else grid.height
    winners = []
    for top in range(0, grid.height, band):
        rows = slice(top, min(top + band, grid.height))
        choice, matches = _choose(policy, level, state, rows, schedule, generator, seed)
        winners.append([pick(part, choice.winner) for part in (choice.proposal.candidates, choice.traces, matches)])
    planes, trace, match = (torch.cat(parts, 1) for parts in zip(*winners, strict=True))
    return policy.remember(level, state, planes, trace, match), choice if exploring else None


def _choose(
    policy: Policy,
    level: Level,
    state: State,
    rows: slice,
    schedule: Schedule,
    generator: torch.Generator | None,
    seed: int,
) -> tuple[Choice, Tensor]:
    planes, sources = state.planes[:, rows], len(level.matcher.maps)
    proposal = policy.propose(level, state, rows, generator, seed)
    every_view = torch.arange(sources, device=planes.device).expand(*planes.shape[:3], -1)
    if sources == 1:
        visibility = weights = planes.new_ones(every_view.shape)
        views = every_view
    else:
        own = level.matcher(planes[..., None, :], every_view, rows.start)[:, :, :, 0]
        visibility = policy.visibility(own, level.grid.view_priors(planes, rows), proposal).float()
        if schedule.uniform_views:
            visibility, schedule = torch.zeros_like(visibility), replace(schedule, views=sources)
        views, weights = choose_views(visibility, own[..., INSIDE].detach(), schedule)

    per_view = level.matcher(proposal.candidates, views, rows.start).unbind(-2)
    matches = per_view[0] * weights[..., :1, None]
    for k in range(1, len(per_view)):
        matches = torch.addcmul(matches, per_view[k], weights[..., k : k + 1, None])
    scores, traces = policy.score(matches, weights, proposal)
    winner = _choose_planes(scores.detach(), schedule.exploration)
    return Choice(visibility, views, weights, proposal, scores, traces, winner), matches


def choose_views(visibility: Tensor, inside: Tensor, schedule: Schedule) -> tuple[Tensor, Tensor]:
    """K views per pixel and their weights, which sum to one. Views that the pixel leaves come last."""
    merit = nn.functional.logsigmoid(visibility) - 10 * (1 - inside)
    rank = merit.detach() if schedule.exploration is None else merit.detach() + _gumbel(merit)
    views = rank.topk(min(schedule.views, rank.shape[-1])).indices
    chosen = merit.gather(-1, views).exp() + 1e-20
    return views, chosen / chosen.sum(-1, keepdim=True)


def _choose_planes(scores: Tensor, exploration: float | None) -> Tensor:
    if exploration is not None:
        scores = scores + _gumbel(scores) * (torch.rand_like(scores[..., :1]) < exploration)
    return scores.max(-1).indices


def _gumbel(like: Tensor) -> Tensor:
    """Noise that turns the largest of some logits into a draw from their softmax."""
    return -(-torch.rand_like(like).clamp(min=1e-20).log()).log()


def pick(values: Tensor, winner: Tensor) -> Tensor:
    """[B, h, W, N, C] at each pixel's winner: [B, h, W, C]."""
    index = torch.arange(winner.numel(), device=winner.device) * values.shape[3] + winner.flatten()
    return values.flatten(0, 3).index_select(0, index).view(*winner.shape, -1)

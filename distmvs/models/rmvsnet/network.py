"""The sweep, in training and at inference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from distmvs.config.section import Section
from distmvs.kernels.device import Device
from distmvs.models.layers.depth_maps import subsample
from distmvs.models.layers.hypotheses import Ladder, Planes, plane_loss
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Batch, Features, Network, Prediction, Recipe
from distmvs.models.rmvsnet import Settings, finishing
from distmvs.models.rmvsnet.authors import load_authors
from distmvs.models.rmvsnet.compact import CompactFeatures, CompactMaps, CompactRegulariser
from distmvs.models.rmvsnet.matching import Matcher
from distmvs.models.rmvsnet.paper import PaperFeatures, PaperRegulariser
from distmvs.models.rmvsnet.variational import refined
from distmvs.models.rmvsnet.winner import RunningWinner

STRIDE = 4  # of the sweep
_CELLS_AT_ONCE = 400_000  # planes times pixels in one batch of the sweep, which keeps it in the processor's cache


class Architecture(Section):
    design: Literal["compact", "paper"] = "compact"

    spacing: Literal["inverse", "even"] = "inverse"
    """Of the planes in training. Inference spaces them evenly in inverse depth."""

    training_planes: int | None = Field(default=None, ge=2)
    """Without it, their number follows from each batch's disparity."""

    regularised: bool = True
    """Without it, the compact sweep is winner-take-all on the mean cosine."""

    finished: bool = True
    """Without it, the compact design's result is its sweep's."""


_PAPER = Architecture(design="paper", spacing="even", training_planes=128)


class RMVSNet(Network):
    name = "rmvsnet"
    presets: ClassVar[Mapping[str, Section]] = {
        "shipped": Architecture(),
        "paper": _PAPER,
    }
    recipe = Recipe(crop=(128, 128), margin=16, sources=3, disparity=(44, 120), batch_size=3, learning_rate=5e-3)
    size_multiple = 16

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.compact = architecture.design == "compact"
        self.extractor = CompactFeatures() if self.compact else PaperFeatures()
        self.regulariser = CompactRegulariser() if self.compact else PaperRegulariser()
        if self.compact:
            self.coarse_completion, self.fine_completion = finishing.Completion(2), finishing.Completion(1)
            self.rematch = finishing.Rematch()

    def features(self, images: Tensor) -> Features:
        """The extractor's maps, then the photo itself."""
        return *self.extractor(images), (images * 255).round_().byte()

    def infer(
        self, reference: Features, sources: Sequence[Features], rig: Rig, settings: Settings, device: Device
    ) -> Prediction:
        ladder = choose_planes(rig, settings)
        at_once = 2 * max(_CELLS_AT_ONCE * STRIDE**2 // (2 * rig.width * rig.height), 1)
        index, confidence = self._winner(self.sweep(reference, sources, rig, ladder, device, at_once), rig)
        photos = [view[-1] for view in (reference, *sources)]
        if self.compact and self.architecture.finished:
            _, rematched, final = self._finish(reference, sources, rig, ladder, device, index, confidence)
            if rig.width * rig.height <= settings.full_size_megapixels * 1e6:
                ladder = replace(ladder, step=ladder.step / 2, last=ladder.last * 2)
                final = self._to_full_size(photos, rig, ladder, device, rematched, final)
            index, confidence = final.position, final.confidence_logit.sigmoid()
        if settings.refine:
            index = refined(index, photos, rig, ladder, settings.refine_steps, device)
            confidence = F.interpolate(confidence[None], index.shape[1:])[0]
        return Prediction(ladder.depth(index), confidence)

    def loss(self, batch: Batch, step: int, progress: float) -> dict[str, Tensor]:
        """Odd steps sweep from far to near. The compact design also varies the number of sources."""
        rig, count = batch.rig, self.architecture.training_planes or _planes_for_training(batch.rig)
        ladder = _fixed_planes(rig, count, inverse=self.architecture.spacing == "inverse")
        if self.compact:
            given = batch.sources.shape[1]
            used = min(int(torch.randint(given + 1, ())) + 1, given)
            stacked = self.extractor(batch.sources[:, :used].transpose(0, 1).flatten(0, 1), with_context=False)
            reference = self.extractor(batch.reference)
            sources: Sequence[Features] = list(zip(*(level.chunk(used) for level in stacked), strict=True))
        else:
            reference, sources = self.batch_features(batch)
        order = (
            replace(ladder, first=ladder.first + ladder.step * ladder.last, step=-ladder.step) if step % 2 else ladder
        )
        logits = torch.cat(list(self.sweep(reference, sources, rig, order, None, count + count % 2)), 1)
        truth = subsample(batch.depth, STRIDE)
        losses = {"sweep": plane_loss(logits, order.index(truth), truth > 0, sub_plane=self.compact)}
        if self.compact and self.architecture.finished:
            swept = self._winner([logits.flip(1) if step % 2 else logits], rig)
            coarse, rematched, final = self._finish(reference, sources, rig, ladder, None, *swept)
            fine = subsample(batch.depth, STRIDE // 2)
            losses["coarse"] = 0.5 * finishing.completion_loss(coarse, ladder.index(truth), truth > 0)
            losses["rematch"] = finishing.rematch_loss(rematched, ladder.index(fine), fine > 0)
            losses["final"] = finishing.completion_loss(final, ladder.index(fine), fine > 0)
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    @classmethod
    def from_authors(cls, tensors: Mapping[str, Tensor], file: object) -> RMVSNet:
        network = cls(_PAPER)
        load_authors(network, tensors, file)
        return network

    def sweep(
        self,
        reference: Features,
        sources: Sequence[Features],
        rig: Rig,
        ladder: Ladder,
        device: Device | None,
        planes_at_once: int,
    ) -> Iterator[Tensor]:
        """Logits [B, d, H / 4, W / 4], a few planes at a time."""
        if not self.compact:
            return self.regulariser(reference[0], [source[0] for source in sources], rig.warps(STRIDE), ladder, device)
        own = CompactMaps(*reference[:4])
        matcher = Matcher(own.quarter, [source[1] for source in sources], rig.warps(STRIDE), ladder, device)
        return self.regulariser(matcher, own.quarter_context, planes_at_once, self.architecture.regularised)

    def _winner(self, logits: Iterable[Tensor], rig: Rig) -> tuple[Tensor, Tensor]:
        winner = RunningWinner(len(rig.near), rig.height // STRIDE, rig.width // STRIDE, rig.near.device)
        for some in logits:
            winner.update(some)
        return winner.result(sub_plane=self.compact)

    def _finish(
        self,
        reference: Features,
        sources: Sequence[Features],
        rig: Rig,
        ladder: Ladder,
        device: Device | None,
        index: Tensor,
        probability: Tensor,
    ) -> tuple[finishing.Completed, finishing.Rematched, finishing.Completed]:
        own, others = CompactMaps(*reference[:4]), [CompactMaps(*source[:4]) for source in sources]
        quarter = Matcher(own.quarter, [other.quarter for other in others], rig.warps(STRIDE), ladder, device)
        half = Matcher(own.half, [other.half for other in others], rig.warps(STRIDE // 2), ladder, device)
        coarse = self.coarse_completion(quarter, own.quarter_context, index, probability)
        rematched = self.rematch(half, own.half_context, coarse, index)
        return (
            coarse,
            rematched,
            self.fine_completion(half, own.half_context, rematched.position, rematched.probability),
        )

    def _to_full_size(
        self,
        photos: Sequence[Tensor],
        rig: Rig,
        ladder: Ladder,
        device: Device,
        rematched: finishing.Rematched,
        final: finishing.Completed,
    ) -> finishing.Completed:
        """The last two stages again, on photos of twice the size. `ladder` has twice the planes of their results'."""
        own, *others = (
            self.extractor(F.interpolate(photo / 255, scale_factor=2, mode="bicubic"), with_context=not view)
            for view, photo in enumerate(photos)
        )
        matcher = Matcher(own.half, [other.half for other in others], rig.warps(), ladder, device)
        start = final._replace(position=2 * final.position)
        rematched = self.rematch(matcher, own.half_context, start, 2 * rematched.position)
        return self.fine_completion(matcher, own.half_context, rematched.position, rematched.probability)


def choose_planes(rig: Rig, settings: Settings) -> Ladder:
    if settings.planes:
        return _fixed_planes(rig, settings.planes, inverse=True)
    close, wide = (
        Ladder.of(rig, Planes(count=settings.max_planes, disparity=factor * settings.plane_disparity / STRIDE), STRIDE)
        for factor in (1, 2)
    )
    if close.count <= settings.usual_planes:
        return close
    return wide if wide.count >= settings.usual_planes else _fixed_planes(rig, settings.usual_planes, inverse=True)


def _planes_for_training(rig: Rig) -> int:
    """About one for each map pixel of disparity. Samples share the count, so their spacings vary."""
    spans = rig.disparity_rates().amax(1) * (1 / rig.near - 1 / rig.far) / STRIDE
    return 4 * min(max(round(float(spans.mean()) / 4 + 0.1), 2), 64)


def _fixed_planes(rig: Rig, count: int, inverse: bool) -> Ladder:
    first, end = (1 / rig.near, 1 / rig.far) if inverse else (rig.near, rig.far)
    return Ladder(first, (end - first) / (count - 1), torch.full_like(first, count - 1), count, inverse)

"""Seeded batches: a step's number and the seed fix its samples, so a resumed training sees the same ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from distmvs.errors import InputError
from distmvs.geometry import DepthRange
from distmvs.models.layers.depth_maps import normals_from_depth
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Batch, Recipe
from distmvs.training.crops import choose_range, crop_reference, crop_source, mirrored, miscalibrated
from distmvs.training.views import TrainingSet, TrainingView, transfer

_ATTEMPTS = 50
_STEPS_PER_CHANGE = 10
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None, None]


@dataclass(frozen=True, eq=False)
class Part:
    """Some items of a set, and how often they are drawn."""

    data: TrainingSet
    items: range
    share: float = 1.0

    def choose(self, step: int, rng: np.random.Generator) -> int:
        """An item. A set too large to cache is drawn from through a few slots, which change their item in turn."""
        slots = self.data.working_set
        if len(self.items) > slots:
            slot = int(rng.integers(slots))
            rng = np.random.default_rng([slot, (step // _STEPS_PER_CHANGE + slot) // slots])
        return self.items[rng.integers(len(self.items))]


def make_batch(
    parts: Sequence[Part], recipe: Recipe, seed: int, step: int, augment: bool = True, share: slice = slice(None)
) -> Batch:
    """`share` picks some of the step's samples, each of which has random numbers of its own."""
    rigs, images, depths, visible = [], [], [], []
    for sample in range(recipe.batch_size)[share]:
        rng = np.random.default_rng([int(not augment), seed, step, sample])
        (reference, *sources), depth_range = _draw_sample(parts, recipe, step, rng, augment)
        rigs.append(Rig.of(reference.camera, [source.camera for source in sources], depth_range))
        photos = [view.rgb for view in (reference, *sources)]
        images.append(_vary_colours(photos, rng) if augment else [photo / np.float32(255) for photo in photos])
        depths.append(reference.depth / np.float32(depth_range.near))
        visible.append([_visible(reference, source) for source in sources])
    rig, depth = Rig.concatenate(rigs), torch.from_numpy(np.stack(depths))
    normal = normals_from_depth(depth, rig.rays(rig.height, rig.width), reach=1)
    known = (depth >= 1) & (depth <= rig.far[:, None, None])
    return Batch(
        torch.from_numpy(np.stack([group[0] for group in images])).permute(0, 3, 1, 2),
        torch.from_numpy(np.array([group[1:] for group in images])).permute(0, 1, 4, 2, 3),
        rig,
        depth * known,
        normal * known[:, None],
        torch.from_numpy(np.array(visible)) & known[:, None],
    )


@dataclass(frozen=True, eq=False)
class _Steps(Dataset):
    parts: Sequence[Part]
    recipe: Recipe
    seed: int
    share: slice

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            return make_batch(self.parts, self.recipe, self.seed, step, share=self.share)
        except InputError as error:
            return error  # raised in a loader's process, it would arrive as a traceback


def batches(
    parts: Sequence[Part], recipe: Recipe, seed: int, steps: range, loaders: int, share: slice = slice(None)
) -> Iterator[Batch]:
    """The batches of those steps, made ahead by so many processes. Their number changes no sample."""
    context = "fork" if loaders else None
    source = _Steps(parts, recipe, seed, share)
    for batch in DataLoader(source, None, sampler=steps, num_workers=loaders, multiprocessing_context=context):
        if isinstance(batch, InputError):
            raise batch
        yield batch


def _draw_sample(
    parts: Sequence[Part], recipe: Recipe, step: int, rng: np.random.Generator, augment: bool
) -> tuple[list[TrainingView], DepthRange]:
    shares = np.array([part.share for part in parts])
    for attempt in range(_ATTEMPTS):
        part = parts[rng.choice(len(parts), p=shares / shares.sum())]
        item = part.choose(step, rng) if attempt < _ATTEMPTS // 2 else part.items[rng.integers(len(part.items))]
        whole, *others = part.data.draw(item, recipe.sources, rng)
        reference = crop_reference(whole, recipe.crop, rng)
        sparse = reference.depth[::4, ::4]
        inverse = np.sort(1 / sparse[sparse > 0].astype(np.float64))
        if len(inverse) < 0.05 * sparse.size:
            continue
        middle = 1 / inverse[len(inverse) // 2]
        sources = [crop_source(view, reference.camera, middle, recipe.margin, rng) for view in others]
        depth_range = choose_range(inverse, reference.camera, [source.camera for source in sources], recipe, rng)
        if augment and rng.random() < 0.3:
            sources = [
                miscalibrated(source, reference.camera, middle, rng.normal(0, recipe.pose_error)) for source in sources
            ]
        views = [reference, *sources]
        return [mirrored(view) for view in views] if rng.random() < 0.5 else views, depth_range
    raise InputError(
        "the training data", f"{_ATTEMPTS} crops in a row held almost no true depth", "Check its depth maps"
    )


def _vary_colours(photos: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """uint8 to float32: one change of tone for the whole sample, a smaller one for each photo, and sensor noise."""
    gamma, contrast = np.exp(rng.normal(-0.1, 0.25)), 1 - 0.6 * rng.random() ** 3
    floor, gain = rng.random() * (1 - contrast), np.exp(rng.normal(0.1, 0.1, 3))
    difference, noise = 0.1 * rng.random() ** 2, np.float32(0.012 * rng.random() ** 3)
    varied = []
    for photo in photos:
        own = np.exp(difference * (rng.normal(size=(2, 1)) + rng.normal(0, 0.3, (2, 3))))
        table = ((floor + contrast * _LEVELS ** (gamma * own[0])) * gain * own[1]).clip(0, 1).astype(np.float32)
        start = rng.integers(photo.size)
        grain = _grain(photo.size)[start : start + photo.size].reshape(photo.shape)
        image = cv2.scaleAdd(grain, float(noise), cv2.LUT(photo, table))
        if rng.random() < 0.3:
            _add_glare(image, rng)
        varied.append(image)
    return varied


def _add_glare(image: np.ndarray, rng: np.random.Generator) -> None:
    """A soft bright spot that no other view has, as on a glossy surface."""
    across, down = (
        np.exp(-(((np.arange(side) - side * rng.random()) / np.exp(rng.uniform(1, 3.5))) ** 2).clip(max=15))
        for side in (image.shape[1], image.shape[0])
    )
    spot = np.outer((0.4 * rng.random() ** 2 * down).astype(np.float32), across.astype(np.float32).repeat(3))
    np.minimum(image + spot.reshape(image.shape), 1, out=image)


@cache
def _grain(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * size, np.float32)


def _visible(reference: TrainingView, source: TrainingView) -> np.ndarray:
    """[H, W]: in the source's crop, and not behind its true depth."""
    x, y = (np.arange(side, dtype=np.float32) + 0.5 for side in reference.depth.shape[::-1])
    u, v, z = transfer(reference.camera, source.camera, x, y[:, None], reference.depth)
    seen = cv2.remap(source.depth, u - 0.5, v - 0.5, cv2.INTER_NEAREST, borderValue=-1)
    return (z > 0) & ((seen == 0) | (seen > z * np.float32(1 - 4 / source.camera.focal)))

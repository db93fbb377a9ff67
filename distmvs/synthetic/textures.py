"""Texture images, procedural or from a folder, packed with their mip levels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from distmvs.errors import InputError

SIZE = 512
LEVELS = 10
MEAN = 80  # a texel holds its colour over the texture's mean colour, times this

# Indices in every atlas. A folder's images follow the procedural ones.
SMOOTH = range(2)
NOISE = range(2, 6)
LEAVES = range(6, 10)
TILES = range(10, 14)
WINDOWS = range(14, 17)
TARGET = 17
WINDOW_PITCH = 64  # texels from one window to the next


@dataclass(frozen=True, eq=False)
class Atlas:
    texels: np.ndarray  # [T, S] uint32 RGBA: each texture's mip levels, finest first, row by row
    irregular: tuple[int, ...]  # the textures without a repeating pattern, and all of a folder's


@lru_cache(maxsize=2)
def load_atlas(folder: str | Path | None = None) -> Atlas:
    rng = np.random.default_rng(0)
    images = [_noise(rng, 2.2, 0.3) for _ in SMOOTH]
    images += [_noise(rng, slope, 0.4) for slope in np.linspace(0.7, 1.15, len(NOISE))]
    images += [_leaves(rng, boxes=index % 2 == 1) * images[index - 4] ** 0.4 for index in LEAVES]
    images += [_tiles(rng, *shape) * images[3] ** 0.3 for shape in ((16, 8), (8, 16), (64, 64), (16, 512))]
    images += [_windows(rng) * images[4] ** 0.15 for _ in WINDOWS]
    images.append(_target())
    photos = [] if folder is None else _read_folder(Path(folder))
    irregular = (*NOISE, *LEAVES, *range(len(images), len(images) + len(photos)))
    return Atlas(np.stack([_pack(image) for image in images + photos]), irregular)


def _read_folder(folder: Path) -> list[np.ndarray]:
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise InputError(folder, "holds no JPEG or PNG images", "Give a folder of texture images")
    images: list[np.ndarray] = []
    for path in paths:
        image = cv2.imread(str(path), cv2.IMREAD_COLOR)
        if image is None:
            raise InputError(path, "is not a readable image", "Replace it or remove it")
        images.append(cv2.resize(image, (SIZE, SIZE), interpolation=cv2.INTER_AREA)[..., ::-1].astype(np.float32) + 1)
    return images


def _pack(image: np.ndarray) -> np.ndarray:
    level = np.ones((SIZE, SIZE, 4), np.float32)
    level[..., :3] = np.minimum(image * (MEAN / np.array(cv2.mean(image)[:3], np.float32)), 255)
    levels: list[np.ndarray] = [level]
    while len(levels) < LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([np.rint(level).astype(np.uint8).view(np.uint32).ravel() for level in levels])


def _noise(rng: np.random.Generator, slope: float, strength: float) -> np.ndarray:
    """Seamless noise whose amplitude falls as frequency ** -slope."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE)) + 1 / SIZE
    phases = np.exp(2j * np.pi * rng.random((2, *frequency.shape)))
    grey, hue = (field / field.std() for field in np.fft.irfft2(phases * frequency**-slope).astype(np.float32))
    return np.exp(strength * (grey[..., None] + hue[..., None] * rng.normal(0, 0.13, 3).astype(np.float32)))


def _leaves(rng: np.random.Generator, boxes: bool) -> np.ndarray:
    """Overlapping shapes of all sizes, which have the edges and the statistics of photos."""
    count = 5000
    image = np.full((SIZE, SIZE, 3), 120, np.uint8)
    radii = np.minimum(2.5 / np.sqrt(rng.random((count, 1))) * rng.uniform(0.4, 1.6, (count, 2)), 70).astype(int)
    colours = rng.uniform(35, 220, (count, 1)) * rng.uniform(0.88, 1.12, (count, 3))
    centres = rng.integers(SIZE, size=(count, 2))
    for (x, y), (a, b), colour in zip(centres.tolist(), radii.tolist(), colours.tolist(), strict=True):
        if boxes:
            cv2.rectangle(image, (x - a, y - b), (x + a, y + b), colour, -1)
        else:
            cv2.ellipse(image, (x, y), (a, b), x * y, 0, 360, colour, -1)
    return image.astype(np.float32)


def _tiles(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    y, x = np.mgrid[:SIZE, :SIZE]
    x = (x + y // height % 2 * (width // 2 if width > height else 0)) % SIZE
    shades = rng.uniform(0.75, 1.25, (SIZE // height, SIZE // width))[y // height, x // width]
    return np.where((x % width < 2) | (y % height < 2), 0.5, shades).astype(np.float32)[..., None]


def _windows(rng: np.random.Generator) -> np.ndarray:
    cell = np.ones((WINDOW_PITCH, WINDOW_PITCH, 3), np.float32)
    left, top = rng.integers(10, 22, 2)
    cell[top - 3 : 3 - top, left - 3 : 3 - left] = 1.25
    cell[top:-top, left:-left] = np.array([0.25, 0.32, 0.42]) * rng.uniform(0.7, 1.3)
    cell[top:-top, 31:33] = 1.2
    cell[:2] = 0.8
    return np.tile(cell, (SIZE // WINDOW_PITCH, SIZE // WINDOW_PITCH, 1))


def _target() -> np.ndarray:
    """A survey target: four squares that meet at the texture's corner."""
    return (
        cv2.resize(np.eye(2, dtype=np.float32), (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)[..., None].repeat(3, 2)
        + 0.08
    )

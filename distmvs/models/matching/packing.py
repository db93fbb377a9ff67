"""Photos and maps in the layouts that the matching kernels read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from distmvs.cache import ByteCache
from distmvs.geometry import Camera, DepthMap
from distmvs.kernels.device import Device
from distmvs.kernels.patch import MARGIN, Sources
from distmvs.kernels.plane_cost import SourceMaps
from distmvs.scene.photo import Photo

# Kernels count pixels from the first one's centre.
_FROM_INDEX = np.array([[1, 0, 0.5, 0], [0, 1, 0.5, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
_TO_INDEX = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


def halved(photo: Photo, times: int, cache: ByteCache) -> Photo:
    if times <= 0:
        return photo
    pixels = cache.get((photo.key, "halved", times), lambda: halved(photo, times - 1, cache).scaled(0.5))
    return replace(pixels, name=photo.name, camera=photo.camera.resized(pixels.camera.width, pixels.camera.height))


def pack_guide(photo: Photo) -> np.ndarray:
    """[(H + 2 MARGIN) * (W + 2 MARGIN)] uint32 of red, green, blue and grey; 0 where masked."""
    pixels = cv2.cvtColor(photo.rgb, cv2.COLOR_RGB2RGBA)
    pixels[..., 3] = _grey(photo)
    return _words(cv2.copyMakeBorder(pixels, MARGIN, MARGIN, MARGIN, MARGIN, cv2.BORDER_REPLICATE), photo.valid, MARGIN)


def pack_texels(photo: Photo) -> np.ndarray:
    """[H * W] uint32 of the grey values at each pixel, to its right, below it and below right; 0 where masked."""
    grey = cv2.copyMakeBorder(_grey(photo), 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    return _words(cv2.merge([grey[:-1, :-1], grey[:-1, 1:], grey[1:, :-1], grey[1:, 1:]]), photo.valid, 0)


def pack_sources(reference: Camera, sources: Sequence[Photo], unit: float, device: Device, cache: ByteCache) -> Sources:
    """For disparities that are `unit` / depth."""
    texels = [cache.get((source.key, "texels"), partial(pack_texels, source)) for source in sources]
    warps = [_TO_INDEX @ source.camera.warp_from(reference) @ _FROM_INDEX / (1, 1, 1, unit) for source in sources]
    layout = _layout([(source.camera.width, source.camera.height) for source in sources])
    return Sources(*map(device.upload, (np.concatenate(texels), layout, np.array(warps, np.float32).reshape(-1, 12))))


def pack_source_maps(
    sources: Sequence[Photo], maps: Sequence[DepthMap | None], unit: float, device: Device
) -> SourceMaps:
    layout = _layout([(0, 0) if found is None else (found.camera.width, found.camera.height) for found in maps])
    disparity = np.zeros(layout[:, 1] @ layout[:, 2] + 1, np.float32)
    from_source = np.zeros((len(sources), 4), np.float32)
    for index, (source, found) in enumerate(zip(sources, maps, strict=True)):
        if found is not None:
            depth = found.depth.ravel()
            np.divide(np.float32(unit), depth, out=disparity[layout[index, 0] :][: depth.size], where=depth > 0)
            scale_x, scale_y, shift_x, shift_y = pixel_mapping(source.camera, found.camera)
            from_source[index] = scale_x, scale_y, shift_x + scale_x / 2, shift_y + scale_y / 2
    return SourceMaps(*map(device.upload, (disparity, layout, from_source)))


def pixel_mapping(origin: Camera, target: Camera) -> tuple[float, float, float, float]:
    """Scales and offsets in x and y between two resized or cropped forms of one camera."""
    scale_x, scale_y = target.fx / origin.fx, target.fy / origin.fy
    return scale_x, scale_y, target.cx - scale_x * origin.cx, target.cy - scale_y * origin.cy


def _grey(photo: Photo) -> np.ndarray:
    return np.maximum(cv2.cvtColor(photo.rgb, cv2.COLOR_RGB2GRAY), 1)  # 0 stands for masked


def _words(pixels: np.ndarray, valid: np.ndarray | None, margin: int) -> np.ndarray:
    words = pixels.view(np.uint32)[..., 0]
    if valid is not None:
        words *= np.pad(valid, margin, mode="edge")
    return words.ravel()


def _layout(sizes: Sequence[tuple[int, int]]) -> np.ndarray:
    starts = np.cumsum([0] + [width * height for width, height in sizes[:-1]])
    return np.c_[starts, sizes].astype(np.int32)

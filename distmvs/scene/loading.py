"""From a view to its pixels: decoded once, reduced, undistorted and masked."""

import json

import cv2
import numpy as np
import xxhash

from distmvs.errors import PhotoError
from distmvs.scene.decoding import decode_mask, decode_photo, reading_photo
from distmvs.scene.lens import undistortion_maps
from distmvs.scene.photo import Photo
from distmvs.scene.scene import View


def load_photo(view: View, max_size: int) -> Photo:
    """The photo as `view.camera.limited_to(max_size)` sees it. Raises PhotoError."""
    camera = view.camera.limited_to(max_size)
    calibrated = view.lens or view.camera
    size = camera.width, camera.height
    if view.lens:
        scale = camera.width / view.camera.width
        size = max(round(calibrated.width * scale), 1), max(round(calibrated.height * scale), 1)

    with reading_photo(view.name):
        rgb, opaque = decode_photo(view.photo.read_bytes(), max(size))
    layers = {"the photo": rgb} | ({} if opaque is None else {"its alpha": opaque.view(np.uint8) * 255})
    if view.mask:
        with reading_photo(view.name, "its mask"):
            layers["its mask"] = decode_mask(view.mask.read_bytes()).view(np.uint8) * 255

    fitted = []
    for what, layer in layers.items():
        layer = np.ascontiguousarray(np.rot90(layer, view.quarter_turns))
        stored = layer.shape[1], layer.shape[0]
        if not same_shape(stored, (calibrated.width, calibrated.height)):
            cause = shape_mismatch(what, stored, (calibrated.width, calibrated.height))
            raise PhotoError(view.name, cause, "Use the file that was calibrated, resized if you like but not cropped")
        how = cv2.INTER_AREA if size[0] < stored[0] else cv2.INTER_LINEAR
        fitted.append(layer if stored == size else cv2.resize(layer, size, interpolation=how))

    usable = []
    if view.lens:
        places, shown = undistortion_maps(view.lens, camera, size)
        fitted = [cv2.remap(layer, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for layer in fitted]
        usable.append(shown)
    usable += [layer > 127 for layer in fitted[1:]]
    valid = np.logical_and.reduce(usable) if usable else None
    key = xxhash.xxh3_128_hexdigest(json.dumps([view.as_json(), camera.width, camera.height]).encode())
    return Photo(view.name, key, fitted[0], camera, None if valid is None or valid.all() else valid)


def same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one size is the other scaled, to within the rounding of the smaller."""
    (width, height), (larger_width, larger_height) = sorted([one, other])
    return abs(width * larger_height - height * larger_width) < larger_width + larger_height


def shape_mismatch(what: str, stored: tuple[int, int], calibrated: tuple[int, int]) -> str:
    return "{} is {}x{} pixels, which is not the shape of its calibration, {}x{}".format(what, *stored, *calibrated)

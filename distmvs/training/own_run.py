"""A finished run as model-labelled training data: its photos, and the depths on which its views agree."""

from collections.abc import Sequence
from functools import lru_cache, partial

import cv2
import numpy as np

from distmvs.errors import InputError
from distmvs.geometry import DepthMap
from distmvs.location import Location
from distmvs.result import open_result
from distmvs.scene.loading import load_photo
from distmvs.training.views import Item, TrainingView, transfer

MIN_CONFIDENCE = 0.3
MAX_ROUND_TRIP = 0.7  # pixels
WITNESSES = 2  # neighbours that must agree, of those asked
_ASKED = 5


def run_items(out: Location) -> dict[str, Item]:
    result = open_result(out)
    depth_map = lru_cache(maxsize=2 * _ASKED)(result.depth)

    def read(name: str) -> TrainingView:
        stored, own = result.views[name], depth_map(name)
        if not stored.view.photo.exists():
            raise InputError(stored.view.photo, f"is gone, and {out} was made from it", "Put the photos back")
        photo = load_photo(stored.view, max(own.camera.width, own.camera.height))
        others = [depth_map(other) for other in stored.neighbours[:_ASKED] if other in result.views]
        return TrainingView(
            photo.resized(own.camera.width, own.camera.height).rgb, agreed_depth(own, others), own.camera
        )

    return {
        name: Item(partial(read, name), stored.sources, stored.camera.width * stored.camera.height)
        for name, stored in result.views.items()
    }


def agreed_depth(own: DepthMap, others: Sequence[DepthMap]) -> np.ndarray:
    """The depths that lead into enough other maps and back to the same pixel. The rest are 0."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) + 0.5 for side in (own.camera.width, own.camera.height)))
    votes = np.zeros(own.depth.shape, np.uint8)
    for other in others:
        u, v, _ = transfer(own.camera, other.camera, x, y, own.depth)
        theirs = cv2.remap(other.depth, u - 0.5, v - 0.5, cv2.INTER_LINEAR)
        back_x, back_y, depth = transfer(other.camera, own.camera, u, v, theirs)
        # The test of depth rejects views so close together that any depth would lead back.
        votes += (np.hypot(back_x - x, back_y - y) < MAX_ROUND_TRIP) & (np.abs(depth - own.depth) < 0.01 * own.depth)
    return own.depth * ((votes >= max(min(WITNESSES, len(others)), 1)) & (own.confidence >= MIN_CONFIDENCE))

"""What a depth model is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from distmvs.config.section import Section

if TYPE_CHECKING:
    from distmvs.cache import ByteCache
    from distmvs.geometry import DepthMap, DepthRange
    from distmvs.kernels.device import Device
    from distmvs.scene.photo import Photo


class Model(Protocol):
    def estimate(self, reference: Photo, sources: Sequence[Photo], depth_range: DepthRange) -> DepthMap:
        """The whole reference's first map, at a size of the model's choosing; refinement takes it to full size.

        Photos may have any size and differ in size. A model reduces large ones, so that its memory is bounded.
        The result depends on the arguments and the settings alone.
        """


@dataclass(frozen=True)
class ModelSpec:
    """A model's registration. The driver imports it too, so its module leaves torch and Numba to `load`."""

    settings: type[Section]
    """What users can set under `models.<name>`."""

    version: int
    """Raised whenever the same input and settings would give another map, so that stored maps are remade."""

    load: Callable[[Any, Device, ByteCache], Model]
    """From the settings, the device, and the actor's cache for whatever is derived from one photo."""

    weights_digest: Callable[[Any], str] | None = None
    """From the settings, a hash of the weights that they name."""

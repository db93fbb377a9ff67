"""Multi-view stereo on Ray: posed photos to depth maps and one fused point cloud."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distmvs.config import Config
    from distmvs.errors import DistmvsError, InputError
    from distmvs.result import Result, open_result
    from distmvs.runtime.driver import reconstruct
    from distmvs.scene.arrays import scene_from_arrays

__all__ = ["Config", "DistmvsError", "InputError", "Result", "open_result", "reconstruct", "scene_from_arrays"]

# Each is imported on first use, so that reading a result loads neither Ray nor torch.
_MODULES = {
    "Config": "config",
    "DistmvsError": "errors",
    "InputError": "errors",
    "Result": "result",
    "open_result": "result",
    "reconstruct": "runtime.driver",
    "scene_from_arrays": "scene.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

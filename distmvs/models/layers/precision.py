"""Where bfloat16 is used, and where it must not be."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
R = TypeVar("R")


def mixed_precision(device: str, wanted: bool = True) -> torch.autocast:
    """Autocast to bfloat16, on hardware where that is faster."""
    kind = torch.device(device).type
    if kind == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(kind, torch.bfloat16, enabled=wanted and native)


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Turns autocast off within a function, which would otherwise round its matrix products to 8 bits."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> R:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*arguments, **options)

    return wrapped

"""Small float32 helpers for kernels. Numba widens any bare literal to 64 bits, so kernels wrap each in `f32`."""

from typing import Any

import numpy as np

from distmvs.kernels.launch import device_function

f32: Any = np.float32
i32: Any = np.int32
u32: Any = np.uint32

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
TINY = f32(1e-12)


def floats(*values: float) -> tuple[Any, ...]:
    """As kernel arguments."""
    return tuple(map(f32, values))


@device_function
def least(value: float, limit: float) -> float:
    """One instruction, unlike `min`. A NaN gives the limit."""
    return value if value < limit else limit


@device_function
def most(value: float, limit: float) -> float:
    return value if value > limit else limit


@device_function
def clamp(value: float, low: float, high: float) -> float:
    return least(most(value, low), high)


@device_function
def _mix(bits: int) -> int:
    bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x7FEB352D))
    bits = u32(u32(bits ^ (bits >> u32(15))) * u32(0x846CA68B))
    return u32(bits ^ (bits >> u32(16)))


@device_function
def pixel_key(seed: int, row: int, column: int) -> int:
    return _mix(u32(seed ^ _mix(u32((row << 16) + column))))


@device_function
def uniform(key: int, draw: int) -> float:
    """The pixel's random number `draw`, in [0, 1)."""
    return f32(i32(_mix(u32(key + u32(u32(draw) * u32(0x9E3779B9)))) >> u32(8))) * f32(2.0**-24)


@device_function
def signed_uniform(key: int, draw: int) -> float:
    return TWO * uniform(key, draw) - ONE

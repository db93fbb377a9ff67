"""Where kernels run, and where their arrays live."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from distmvs.extras import require
from distmvs.kernels.launch import Kernel

Array = Any  # a NumPy array on the CPU, a Numba device array on CUDA


class Device(Protocol):
    name: str  # as torch spells it

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray: ...

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...

    def share(self, tensor: Any) -> Array:
        """A contiguous torch tensor on this device as a kernel argument, without a copy."""

    def launch(self, kernel: Kernel, grid: tuple[int, int], *arguments: Any) -> None:
        """Run the kernel for each (row, column) of the grid. Pass floats as `np.float32`."""


class CpuDevice:
    name = "cpu"
    _BANDS_PER_THREAD = 8  # evens out rows that differ in cost

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="kernel")

    def upload(self, array: np.ndarray) -> Array:
        return np.require(array, requirements=("C", "W"))

    def download(self, array: Array) -> np.ndarray:
        return array

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype)

    def share(self, tensor: Any) -> Array:
        return tensor.detach().numpy()

    def launch(self, kernel: Kernel, grid: tuple[int, int], *arguments: Any) -> None:
        rows, columns = grid
        kernel.load_for_cpu(arguments)
        if self.threads == 1:
            kernel.cpu_loop(0, rows, columns, arguments)
            return
        band = max(rows // (self.threads * self._BANDS_PER_THREAD), 1)
        starts = range(0, rows, band)
        list(self._pool.map(lambda row: kernel.cpu_loop(row, min(row + band, rows), columns, arguments), starts))


def open_device(gpu: bool, threads: int = 1) -> Device:
    if not gpu:
        return CpuDevice(threads)
    require("numba_cuda", extra="cuda")
    from distmvs.kernels.cuda import CudaDevice

    return CudaDevice()

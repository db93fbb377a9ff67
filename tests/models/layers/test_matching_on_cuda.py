"""The inference kernels compile for a GPU from their one source. That needs no GPU."""

from types import SimpleNamespace

import numba
import pytest

from distmvs.kernels import feature_matching as kernels


@pytest.mark.parametrize(
    ("kernel", "axes"),
    [(kernels.correlation_kernel(16, 4), 5), (kernels.moments_kernel(32), 6)],
    ids=["correlation", "moments"],
)
def test_compiles_to_ptx_without_float64(kernel, axes, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda

    from distmvs.kernels.cuda import _thread

    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    arrays = numba.types.Tuple([numba.types.Array(numba.float32, count, "C") for count in (4, 4, 3, 4, axes)])
    signature = (numba.intp, numba.intp, arrays)
    ptx, _ = cuda.compile_ptx(kernel.specialise(_thread), signature, fastmath=True, cc=(9, 0))
    assert "fma.rn" in ptx and ".f64" not in ptx

"""Per-pixel functions, written once in Numba, and their launch on CPU threads or CUDA."""

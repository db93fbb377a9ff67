"""Whether a run is about to compile."""

from distmvs.kernels.patchmatch import visit


def needs_compiling() -> bool:
    """True until this machine has compiled the matching kernel, which is most of the wait."""
    return not visit.is_cached

"""Late imports of optional libraries."""

import importlib
from types import ModuleType

from distmvs.errors import InputError


def missing_extra(library: str, extra: str, reason: object) -> InputError:
    return InputError(
        library, f"cannot be imported ({reason})", f'In the distmvs checkout, run: pip install ".[{extra}]"'
    )


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra brings, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra, error) from error

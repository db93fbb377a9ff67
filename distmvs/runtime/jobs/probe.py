"""Says what a Python has installed. Its text is also run on a cluster's head, so it needs only the standard library."""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
from pathlib import Path

MARK = "distmvs-probe:"


def digest() -> "str | None":
    """Of the code and weights of the distmvs that would be imported."""
    spec = importlib.util.find_spec("distmvs")
    if spec is None or spec.origin is None:
        return None
    root, total = Path(spec.origin).parent, hashlib.sha256()
    for file in sorted(root.rglob("*")):
        if file.suffix in (".py", ".safetensors"):
            total.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return total.hexdigest()


def installed(name: str) -> "str | None":
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    libraries = {name: installed(name) for name in os.environ["DISTMVS_LIBRARIES"].split(",")}
    print(MARK + json.dumps({"python": platform.python_version(), "digest": digest(), "libraries": libraries}))

"""One PFM of depths per view, covering the photo as it is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from distmvs.export.destination import name_inside
from distmvs.export.options import ExportOptions
from distmvs.export.selection import Selection
from distmvs.export.views import clipped_map
from distmvs.export.workers import Workers
from distmvs.result import StoredView
from distmvs.scene.lens import to_stored_photo


def write(folder: Path, selection: Selection, options: ExportOptions, workers: Workers) -> str:
    views = selection.result.views
    files = workers.run("Depth maps", partial(_encode, selection), list(views.values()))
    count = 0
    for name, data in zip(file_names(views).values(), files, strict=True):
        if data:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(data)
            count += 1
    if not count:
        raise selection.empty()
    return f"{count:,} depth maps"


def file_names(view_names: Collection[str]) -> dict[str, str]:
    """`.pfm` replaces a photo's extension, or follows it where two would collide, also on a disk that ignores case."""
    short = {name: str(name_inside(name).with_suffix(".pfm")) for name in view_names}
    long = {name: f"{name_inside(name)}.pfm" for name in view_names}
    uses = Counter(path.casefold() for name in view_names for path in {short[name], long[name]})
    return {name: short[name] if uses[short[name].casefold()] == 1 else long[name] for name in view_names}


def _encode(selection: Selection, view: StoredView) -> bytes | None:
    depth = clipped_map(selection, view).depth
    if selection.clip.is_clipped and not depth.any():
        return None
    depth = to_stored_photo(view.view, depth)
    return b"Pf\n%d %d\n-1.0\n" % depth.shape[::-1] + np.ascontiguousarray(depth[::-1], "<f4").tobytes()

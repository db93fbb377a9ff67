"""`distmvs demo`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from distmvs.cli.options import Assignments, MaxSize, Model, build_config

if TYPE_CHECKING:
    from distmvs.result import Result

_VIEWS, _WIDTH, _HEIGHT, _SEED = 15, 800, 600, 4


def command(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty local folder, or an earlier demo's.")],
    model: Model = None,
    max_size: MaxSize = None,
    assignments: Assignments = None,
) -> None:
    """Make a small town, reconstruct it, score it, and leave a PLY and a picture."""
    import distmvs
    from distmvs.errors import InputError
    from distmvs.evaluation.evaluating import describe, evaluate
    from distmvs.export.destination import staged
    from distmvs.export.exporting import export
    from distmvs.export.options import ExportOptions
    from distmvs.location import Location
    from distmvs.store import layout
    from distmvs.synthetic.scenes import write_town

    config = build_config(None, assignments, {"model": model, "max_size": max_size})
    scene, cloud, picture = out / "demo-scene", out / "demo.ply", out / "demo.jpg"
    if not scene.exists():
        if (out / layout.MANIFEST).exists() or (out / layout.RUNS).exists():
            raise InputError(out, "holds a run of another scene", "Give a new or empty folder")
        layout.claim(Location.of(out))
        print(f"Rendering {_VIEWS} photos of a synthetic town", flush=True)
        with staged(Location.of(scene), is_folder=True, overwrite=False) as folder:
            write_town(folder, _VIEWS, _WIDTH, _HEIGHT, _SEED)
    result = distmvs.reconstruct(scene, out, config, progress=True)
    export(result, cloud, ExportOptions(overwrite=True))
    Location.of(picture).publish(_picture(result))
    print(describe(evaluate(out, scene)))
    print(f"\nCloud    {cloud}\nPicture  {picture}\nReport   {out / 'report.html'}\nIn 3D    distmvs view {out}")


def _picture(result: Result) -> bytes:
    """The cloud from a place where no photo was taken."""
    import numpy as np

    from distmvs.report.pictures import as_jpeg, perspective
    from distmvs.store.arrow import as_numpy
    from distmvs.store.points import COLOUR, POSITION
    from distmvs.synthetic.rendering import look_at

    table = result.points(columns=(*POSITION, *COLOUR))
    xyz, rgb = (np.stack([as_numpy(table[name]) for name in names], axis=1) for names in (POSITION, COLOUR))
    return as_jpeg(perspective(xyz, rgb, look_at((32, -66, 70), (0, -2, 0), 1100, 620, np.radians(56))))

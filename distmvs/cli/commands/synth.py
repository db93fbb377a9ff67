"""`distmvs synth`"""

from pathlib import Path
from typing import Annotated, Literal

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty local folder.")],
    views: Annotated[int, typer.Option(min=2, max=100_000, help="More views cover more ground.")] = 12,
    width: Annotated[int, typer.Option(min=16, max=16384, metavar="PX")] = 640,
    height: Annotated[int, typer.Option(min=16, max=16384, metavar="PX")] = 480,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    flight: Annotated[Literal["mixed", "nadir", "oblique"], typer.Option()] = "mixed",
    textures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also texture with these images.")] = None,
) -> None:
    """Make a synthetic town: photos, a COLMAP model, and exact depth and normals."""
    from rich.console import Console
    from rich.progress import Progress

    from distmvs.synthetic.scenes import write_town

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Rendering", total=views)
        write_town(folder, views, width, height, seed, textures, flight, on_view=lambda: progress.advance(task))
    print(f"Wrote {views} views of {width}x{height} to {folder}")

"""distmvs clean"""

from typing import Annotated

import typer

from distmvs.cli import options

Tiles = Annotated[bool, typer.Option("--tiles", help="Drop the depth maps too, and keep only the points.")]


def command(out: options.RunArgument, tiles: Tiles = False) -> None:
    """Drop superseded objects and intermediates."""
    from distmvs.location import Location
    from distmvs.runtime.wording import counted, size
    from distmvs.store.cleaning import clean

    cleaned = clean(Location.of(out), tiles)
    print(f"Dropped {counted(cleaned.objects, 'object')}, {size(cleaned.bytes)}.")
    if cleaned.kept_because:
        print(f"Kept more than the result, because {cleaned.kept_because}.")

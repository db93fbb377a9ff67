"""`distmvs export`"""

from typing import Annotated

import typer

from distmvs.cli.options import Address, Box, Crs, Images, Polygon, RunArgument
from distmvs.errors import InputError
from distmvs.export.options import ExportOptions, Kind


def command(
    out: RunArgument,
    target: Annotated[str, typer.Argument(metavar="FILE", help="A path or URL; a folder for depth and colmap.")],
    kind: Annotated[Kind, typer.Option(help="What to export.")] = "points",
    box: Box = None,
    polygon: Polygon = None,
    crs: Crs = None,
    up: Annotated[str | None, typer.Option(metavar="AXIS", help="Turn -y, or X,Y,Z, to be up. Without a CRS.")] = None,
    resolution: Annotated[float | None, typer.Option(metavar="SIZE", help="Of a pixel, or of a mesh's voxel.")] = None,
    simplify: Annotated[float | None, typer.Option(metavar="SHARE", help="Keep this share of the triangles.")] = None,
    images: Images = None,
    address: Address = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
) -> None:
    """Write the cloud (.ply, .laz, .copc.laz), depth maps, a DSM, an orthophoto, a mesh or a COLMAP workspace."""
    from distmvs.export.exporting import export
    from distmvs.location import Location
    from distmvs.result import open_result

    options = ExportOptions(kind, _numbers(box), polygon, crs, up, resolution, simplify, images, overwrite)
    result, location = open_result(out), Location.of(target)
    print(f"Wrote {location}: {export(result, location, options, show_progress=True)}")


def _numbers(box: str | None) -> tuple[float, ...] | None:
    try:
        return None if box is None else tuple(map(float, box.replace(",", " ").split()))
    except ValueError:
        raise InputError("--box", f"{box!r} is not a list of numbers", "Give xmin,ymin,xmax,ymax") from None

"""`distmvs export`"""

from typing import Annotated

import typer

from distmvs.cli.options import Address, Box, Crs, Images, Polygon, RunArgument
from distmvs.errors import InputError
from distmvs.export.options import ExportOptions, Kind

_RAY_FROM_POINTS = 2_000_000  # a smaller cloud is done before Ray has started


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
    from distmvs.export.exporting import export, format_of
    from distmvs.location import Location
    from distmvs.result import open_result

    options = ExportOptions(kind, _numbers(box), polygon, crs, up, resolution, simplify, images, overwrite)
    result, location = open_result(out), Location.of(target)
    if address or (format_of(kind, location).is_heavy and result.point_count >= _RAY_FROM_POINTS):
        from distmvs.config.runtime import RuntimeConfig
        from distmvs.runtime.parallel import ray_map

        with ray_map(RuntimeConfig(address=address)) as parallel_map:
            made = export(result, location, options, parallel_map, show_progress=True)
    else:
        made = export(result, location, options, show_progress=True)
    print(f"Wrote {location}: {made}")


def _numbers(box: str | None) -> tuple[float, ...] | None:
    try:
        return None if box is None else tuple(map(float, box.replace(",", " ").split()))
    except ValueError:
        raise InputError("--box", f"{box!r} is not a list of numbers", "Give xmin,ymin,xmax,ymax") from None

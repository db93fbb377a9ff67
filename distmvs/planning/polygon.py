"""The area that a GeoJSON file outlines."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.formats.files import read_json
from distmvs.scene.georeference import GEOGRAPHIC, convert, parse_crs, text_of
from distmvs.scene.limits import MAX_GEOJSON_BYTES

MAX_SQUARE_DEGREES = 4.0  # a larger area near the origin is in metres


def read_polygon(source: str | Location, crs: str | None) -> str:
    """The union of the file's polygons, as WKT in the points' `crs`."""
    import shapely

    file = Location.of(source)
    document = read_json(file, TypeAdapter(dict[str, Any]), MAX_GEOJSON_BYTES)
    remedy = "Give GeoJSON with a Polygon or MultiPolygon"
    try:
        shapes = [shapely.force_2d(shapely.geometry.shape(polygon)) for polygon in _polygons_in(document)]
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise ValueError("a coordinate is not finite")
        area = shapely.union_all(shapely.make_valid(shapes))
        stated = str((document.get("crs") or {}).get("properties", {}).get("name", ""))
    except (shapely.errors.ShapelyError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(file, f"has a polygon that cannot be read ({str(error)[:200]})", remedy) from None
    if not 0 < area.area < np.inf:
        raise InputError(file, "holds no polygon with an area", remedy)

    if crs and parse_crs(crs, "the CRS").is_geocentric:
        raise InputError(file, "cannot clip geocentric coordinates", "Choose a projected CRS with --crs")
    # GeoJSON is in longitude and latitude, but people also write the points' own coordinates into it.
    in_degrees = area.area < MAX_SQUARE_DEGREES and shapely.box(-180, -90, 180, 90).covers(area)
    if crs and (stated or in_degrees):
        own = text_of(parse_crs(stated, file)) if stated else GEOGRAPHIC
        area = shapely.transform(
            area.segmentize(area.length / 256), lambda xy: convert(np.c_[xy, np.zeros(len(xy))], own, crs)[:, :2]
        )
        if not np.isfinite(area.bounds).all():
            raise InputError(file, "lies outside the area of the points' CRS", "Write longitude before latitude")
    return shapely.to_wkt(area, rounding_precision=-1)


def _polygons_in(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if node.get("type") in ("Polygon", "MultiPolygon"):
        yield node
    for child in (*node.get("features", ()), *node.get("geometries", ()), node.get("geometry")):
        if child:
            yield from _polygons_in(child)

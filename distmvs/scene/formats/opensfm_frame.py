"""Which frame an OpenSfM reconstruction is in. The file itself does not say.

OpenSfM works in east, north and up from `reference_lla`. ODM overwrites that file with a copy in a projected CRS,
less an offset, and keeps `reference_lla` in it. The two frames differ by a turn of up to 3 degrees.
"""

import math
import re
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from distmvs.location import Location
from distmvs.scene.formats.files import open_lines
from distmvs.scene.georeference import (
    GEOGRAPHIC,
    GPS_HEIGHTS,
    Georeference,
    convert,
    east_north_up_at,
    parse_crs,
    text_of,
    utm_zone_at,
)
from distmvs.scene.listing import Folder, look_into, name_of

_UTM_ZONE = re.compile(r"WGS\s*84\s+UTM\s+([1-9]|[1-5]\d|60)\s*([NS])", re.IGNORECASE)


class Place(BaseModel):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=360)]
    altitude: Annotated[float, Field(ge=-1e6, le=1e6)] = 0.0


def find_frame(
    file: Location, home: Folder, root: Location, reference: Place | None, fixes: np.ndarray
) -> tuple[Georeference | None, np.ndarray]:
    """The georeference, and what to add to the file's coordinates [3].

    `fixes` [N, 2, 3] are camera centres and their GPS positions; the latter are always east, north and up.
    """
    stated = _read_coords(root / "odm_georeferencing")
    local = None
    if reference and (reference.latitude or reference.longitude):  # without GPS, OpenSfM writes zeros
        local = east_north_up_at(reference.latitude, reference.longitude, reference.altitude)
    projection = stated or (_implied_projection(reference) if reference and local else None)
    if not projection:
        return (Georeference(local, local, _local_heights(reference)) if local and reference else None), np.zeros(3)

    crs, offset = projection
    # Without coords.txt, or from an ODM that only wrote the transformation down, the file may be unconverted.
    in_doubt = not stated or "geocoords_transformation.txt" in home.files
    if local and ("topocentric" in name_of(file) or (in_doubt and _is_unconverted(fixes, local, crs))):
        return Georeference(local, crs, GPS_HEIGHTS), np.zeros(3)
    return Georeference(crs, crs, GPS_HEIGHTS), offset


def _local_heights(reference: Place) -> str:
    return f"above the plane that is level at the origin, which has the GPS altitude {reference.altitude:g} m"


def _read_coords(folder: Location) -> tuple[str, np.ndarray] | None:
    if "coords.txt" not in look_into(folder).files:
        return None
    with open_lines(folder / "coords.txt", "it holds the CRS, then the east and north offsets") as lines:
        rows = (line for line in lines if line)
        name = next(rows, "")
        east, north = map(float, next(rows, "").split()[:2])
        if not math.isfinite(east + north):
            raise ValueError("the offsets are not finite")
    if zone := _UTM_ZONE.fullmatch(" ".join(name.split())):
        name = f"EPSG:{(32600 if zone[2] in 'Nn' else 32700) + int(zone[1])}"
    return text_of(parse_crs(name, folder / "coords.txt")), np.array([east, north, 0.0])


def _implied_projection(reference: Place) -> tuple[str, np.ndarray] | None:
    """ODM puts `reference_lla` at its offset, which is whole metres of UTM. Nothing else lands there by chance."""
    crs = utm_zone_at(reference.latitude, reference.longitude)
    offset = convert(np.array([[reference.longitude, reference.latitude, 0.0]]), GEOGRAPHIC, crs)[0]
    is_whole = reference.altitude == 0 and np.abs(offset - offset.round()).max() < 1e-4
    return (crs, offset.round()) if is_whole else None


def _is_unconverted(fixes: np.ndarray, local: str, crs: str) -> bool:
    """Whether the cameras follow their GPS clearly better in east and north than in the projection."""

    def misfit(gps: np.ndarray) -> float:
        errors = (fixes[:, 0] - gps)[:, :2]
        return float(np.median(np.linalg.norm(errors - np.median(errors, axis=0), axis=1)))

    return len(fixes) > 2 and misfit(fixes[:, 1]) < 0.7 * misfit(convert(fixes[:, 1], local, crs))

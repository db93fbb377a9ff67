"""Settings for reading a scene."""

from typing import Literal

from pydantic import field_validator

from distmvs.config.section import Section


class SceneConfig(Section):
    images: str | None = None
    """The photos' folder, where it is not in the project's usual place."""

    masks: str | None = None
    """The masks' folder, where they are not beside the photos or in `masks/`."""

    use_masks: bool = True
    """Leave out the pixels that a photo's mask has black."""

    strict: bool = False
    """Fail on a missing or unreadable photo, instead of leaving its view out."""

    crs: str | None = None
    """The CRS of the points. A georeferenced project is converted to it; any other is taken to be in it already."""

    views: tuple[str, ...] = ()
    """Reconstruct only these views, given by name or by a pattern like `100MEDIA/*`. All views serve as sources."""

    box: tuple[float, ...] | None = None
    """Reconstruct only this box, in the points' coordinates: [xmin, ymin, xmax, ymax], or with z after each y."""

    polygon: str | None = None
    """Reconstruct only what lies inside the polygons of this GeoJSON file."""

    depth_range: tuple[float, float] | None = None
    """[near, far] for every view, in world units, in place of the ranges found from the scene."""

    check_poses: bool = True
    """Compare the poses with a few of the photos before any work, and stop if they do not fit."""

    depth_line: Literal["auto", "interval", "max"] = "auto"
    """What the second of two values on an MVSNet depth line is. `auto` takes it as `max` if it exceeds the first."""

    undo_applied_transform: bool = True
    """Give results in the frame that nerfstudio imported, rather than that of the poses in its `transforms.json`."""

    @field_validator("box")
    @classmethod
    def _is_a_box(cls, box: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if box is not None:
            axes = len(box) // 2
            if len(box) not in (4, 6) or any(box[axis] >= box[axis + axes] for axis in range(axes)):
                raise ValueError("give xmin,ymin,xmax,ymax or xmin,ymin,zmin,xmax,ymax,zmax, each min below its max")
        return box

    @field_validator("depth_range")
    @classmethod
    def _is_a_range(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        if limits is not None and not 0 < limits[0] < limits[1]:
            raise ValueError("give [near, far] with 0 < near < far")
        return limits

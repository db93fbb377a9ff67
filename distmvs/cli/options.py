"""Options that several commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from distmvs.config import Config

SceneArgument = Annotated[str, typer.Argument(metavar="SCENE", help="The project's folder or file: a path or a URL.")]
RunArgument = Annotated[str, typer.Argument(metavar="OUT", help="The run's folder: a path or a URL.")]
Model = Annotated[str | None, typer.Option("--model", help="auto, photometric, or a network's name.")]
MaxSize = Annotated[int | None, typer.Option("--max-size", metavar="PX", help="Cap the long side; 0 keeps it.")]
Address = Annotated[str | None, typer.Option("--address", metavar="RAY", help="Join this Ray cluster.")]
ConfigFile = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Images = Annotated[str | None, typer.Option("--images", metavar="FOLDER", help="The photos, if they lie elsewhere.")]
Masks = Annotated[str | None, typer.Option("--masks", metavar="FOLDER", help="The masks, if they lie elsewhere.")]
Crs = Annotated[str | None, typer.Option("--crs", metavar="CRS", help="The points' CRS, like EPSG:32633.")]
Views = Annotated[list[str] | None, typer.Option("--view", metavar="NAME", help="Only this view or pattern; repeats.")]
Box = Annotated[str | None, typer.Option("--box", metavar="X,Y[,Z],X,Y[,Z]", help="Only this box, from min to max.")]
Polygon = Annotated[str | None, typer.Option("--polygon", metavar="FILE", help="Only this GeoJSON file's polygons.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on a photo that cannot be used.")]


def scene_options(
    images: str | None,
    masks: str | None,
    crs: str | None,
    views: list[str] | None,
    box: str | None,
    polygon: str | None,
    strict: bool,
) -> dict[str, Any]:
    """The options that describe the input, for `build_config`."""
    return {
        "scene.images": images,
        "scene.masks": masks,
        "scene.crs": crs,
        "scene.views": views or None,
        "scene.box": None if box is None else box.replace(",", " ").split(),
        "scene.polygon": polygon,
        "scene.strict": strict or None,
    }


def build_config(file: str | None, assignments: list[str] | None, options: dict[str, Any]) -> Config:
    """The file, then `--set`, then those named options that were given, by their settings' dotted names."""
    from distmvs.config import Config
    from distmvs.config.loading import load_settings, parse_assignments

    given = {name: value for name, value in options.items() if value is not None}
    return load_settings(Config, file, parse_assignments(assignments or []) | given)

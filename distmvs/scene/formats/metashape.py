"""The XML of Metashape's Export Cameras."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from distmvs.config.scene import SceneConfig
from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.formats.files import open_file
from distmvs.scene.georeference import Georeference, geocentric_georeference, is_on_earth
from distmvs.scene.limits import MAX_NESTING, MAX_XML_BYTES, MAX_XML_ELEMENTS
from distmvs.scene.listing import Folder, parent_of
from distmvs.scene.project import Pose, Project, Shot, some_of
from distmvs.scene.scene import Lens

EXPORT = "In Metashape, align the photos and use File > Export > Export Cameras, as Agisoft XML"
_MODELS = {"frame": "METASHAPE", "fisheye": "METASHAPE_FISHEYE", "equidistant_fisheye": "METASHAPE_FISHEYE"}


def find(folder: Folder) -> Location | None:
    names = sorted(name for name in folder.files if name.lower().endswith(".xml") and not name.endswith(".aux.xml"))
    exports = [name for name in names if name == "cameras.xml"] or [
        name
        for name in sorted(names, key=lambda name: "cam" not in name.lower())[:32]
        if _is_export(folder.location / name)
    ]
    if len(exports) > 1:
        raise InputError(folder.location, f"holds several exports: {some_of(exports)}", "Give one of them as the scene")
    return folder.location / exports[0] if exports else None


def _is_export(file: Location) -> bool:
    start = file.read_range(0, 4096)
    return b"<chunk" in start and b"<sensor" in start


def read(file: Location, config: SceneConfig) -> Project:
    chunks = list(_parse(file).iter("chunk"))
    if not chunks:
        raise InputError(file, "has no <chunk>, so it is no Metashape camera export", EXPORT)
    chunk = max(chunks, key=lambda chunk: len(chunk.findall(".//camera/transform")))
    home = parent_of(file)
    project = Project(file, [], [home / "images", home / "photos", home, parent_of(home) / "images"])
    if len(chunks) > 1:
        project.notes.append(f"Using the largest of {len(chunks)} chunks, {chunk.get('label', '')!r}")
    try:
        _read_chunk(chunk, project)
    except (ValueError, OverflowError) as error:
        raise InputError(file, f"cannot be read ({str(error)[:200]})", EXPORT) from None
    return project


def _parse(file: Location) -> Element:
    with open_file(file, MAX_XML_BYTES) as (opened, _):
        try:
            depth = 0
            for count, (event, element) in enumerate(iterparse(opened, events=("start", "end"))):
                depth += 1 if event == "start" else -1
                if depth > MAX_NESTING or count > 2 * MAX_XML_ELEMENTS:
                    limit = f"{MAX_XML_ELEMENTS:,} elements, nested {MAX_NESTING} deep"
                    raise InputError(file, f"is over the limit of {limit}", EXPORT)
                root = element
            return root
        except DefusedXmlException:
            raise InputError(file, "declares XML entities, which are not read", EXPORT) from None
        except (ParseError, ValueError, LookupError) as error:
            raise InputError(file, f"is cut off or is not XML ({error})", EXPORT) from None


def _read_chunk(chunk: Element, project: Project) -> None:
    cameras = [(group, camera) for top in chunk.findall("cameras") for group, camera in _cameras_in(top, "")]
    labels = Counter(camera.get("label", "") for _, camera in cameras)
    by_component: dict[str | None, list[tuple[str, Element]]] = defaultdict(list)
    unused = defaultdict(list)
    for group, camera in cameras:
        label = camera.get("label", "")
        name = group + label if labels[label] > 1 else label  # groups mostly follow the photos' folders
        if camera.find("transform") is None:
            unused["not aligned" if camera.get("master_id") is None else "posed only through a rig"].append(name)
        elif camera.get("enabled", "true").lower() in ("false", "0"):
            unused["disabled"].append(name)
        else:
            by_component[camera.get("component_id")].append((name, camera))
    if not by_component:
        cause = f"none of its {len(cameras):,} cameras is aligned and enabled (a <reference> is only a prior)"
        raise InputError(project.source, cause, EXPORT)

    placements = {component: _placement(chunk, component) for component in by_component}
    largest = max(by_component, key=lambda component: len(by_component[component]))
    project.georeference = _georeference(chunk, placements[largest] @ _camera_to_chunk(by_component[largest][0][1]))
    lenses = {sensor.get("id"): _lens(sensor) for sensor in chunk.iterfind("sensors/sensor")}
    for component, members in by_component.items():
        if component != largest and not (project.georeference and is_on_earth(placements[component][:3, 3])):
            unused["in a smaller component, with its own frame"] += [name for name, _ in members]
            continue
        for name, camera in members:
            if lens := lenses.get(camera.get("sensor_id")):
                pose = Pose.from_camera_to_world(placements[component] @ _camera_to_chunk(camera))
                project.shots.append(Shot(name, lens, pose))
            else:
                project.left_out[name] = "its sensor has no calibration"
    project.notes += [f"Cameras that are {why} are not used: {some_of(names)}" for why, names in unused.items()]
    if chunk.find(".//camera/rolling_shutter") is not None:
        project.notes.append("The rolling shutter correction is not applied")


def _cameras_in(parent: Element, group: str) -> Iterator[tuple[str, Element]]:
    for child in parent:
        if child.tag == "camera":
            yield group, child
        yield from _cameras_in(child, f"{group}{child.get('label', '')}/" if child.tag == "group" else group)


def _numbers(parent: Element, tag: str, count: int, default: tuple[float, ...] = ()) -> np.ndarray:
    text = parent.findtext(tag)
    try:
        return np.array(default if text is None else text.split(), np.float64).reshape(count)
    except ValueError:
        owner = f"<{parent.tag}> {parent.get('label', '')}".strip()
        raise ValueError(f"<{tag}> of {owner} does not hold {count} numbers") from None


def _camera_to_chunk(camera: Element) -> np.ndarray:
    return _numbers(camera, "transform", 16).reshape(4, 4)


def _placement(chunk: Element, component: str | None) -> np.ndarray:
    """[4, 4] from a component to the world. The chunk's transform repeats its active component's, so one counts."""
    components = chunk.find("components")
    own = [part.find("transform") for part in chunk.iterfind("components/component") if part.get("id") == component]
    is_active = components is None or not own or components.get("active_id", component) == component
    for transform in ([chunk.find("transform")] if is_active else []) + own:
        if transform is not None:
            matrix = np.eye(4)
            rotation = _numbers(transform, "rotation", 9, tuple(np.eye(3).ravel())).reshape(3, 3)
            matrix[:3] = np.c_[
                _numbers(transform, "scale", 1, (1,)) * rotation, _numbers(transform, "translation", 3, (0, 0, 0))
            ]
            if not np.array_equal(matrix, np.eye(4)):
                return matrix
    return np.eye(4)


def _georeference(chunk: Element, camera_to_world: np.ndarray) -> Georeference | None:
    """A chunk names WGS 84 even where nothing references it, so the cameras must also be on Earth."""
    wkt, centre = (chunk.findtext("reference") or "").strip(), camera_to_world[:3, 3]
    if not wkt or wkt.startswith("LOCAL_CS") or not is_on_earth(centre):
        return None
    return geocentric_georeference(wkt, centre)


def _lens(sensor: Element) -> Lens | None:
    """A fixed sensor has only its initial calibration."""
    calibrations = sorted(sensor.findall("calibration"), key=lambda found: found.get("class") != "adjusted")
    if not calibrations:
        return None
    calibration = calibrations[0]
    resolution = next(iter(calibration.findall("resolution") + sensor.findall("resolution")), Element("none"))
    width, height = (int(resolution.get(side, 0)) for side in ("width", "height"))

    def values(*tags: str) -> list[float]:
        return [float(_numbers(calibration, tag, 1, (0,))[0]) for tag in tags]

    f, b1, skew, cx, cy = values("f", "b1", "b2", "cx", "cy")
    fx, fy, cx, cy = f + b1, f, width / 2 + cx, height / 2 + cy
    if calibration.find("fx") is not None:  # PhotoScan's form, measured from the corner
        fx, fy, skew, cx, cy = values("fx", "fy", "skew", "cx", "cy")
    kind = calibration.get("type") or sensor.get("type", "frame")
    terms = values("k1", "k2", "k3", "k4", "p1", "p2", "p3", "p4")
    return Lens(_MODELS.get(kind, kind), width, height, (fx, fy, cx, cy, *terms, skew / fx if fx else 0.0))

"""What lies in a folder, from listings rather than from one request per file."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.limits import MAX_FILES, MAX_NESTING

T = TypeVar("T")
R = TypeVar("R")

PARALLEL_REQUESTS = 32
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "generation", "CRC", "mtime", "LastModified", "last_modified", "created")


class File(NamedTuple):
    name: str  # below the listed folder
    location: Location
    size: int | None  # web servers' listings give none
    version: str

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.version}"


class Folder(NamedTuple):
    """The names directly in a folder."""

    location: Location
    files: frozenset[str]
    folders: frozenset[str]


def look_into(location: Location) -> Folder:
    """Empty where there is no such folder."""
    try:
        entries = location.fs.ls(location.path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        entries = []
    files, folders = set(), set()
    for entry in entries:
        path = entry["name"].rstrip("/")
        if path != location.path.rstrip("/") and not _is_hidden(name := posixpath.basename(path)):
            is_folder = entry["type"] == "directory" or (location.is_local and os.path.isdir(path))
            (folders if is_folder else files).add(name)
    return Folder(location, frozenset(files), frozenset(folders))


def list_files(folder: Location) -> list[File]:
    """Every file below the folder but hidden ones, sorted by name. Empty where there is no such folder."""
    files = []
    for file in _walk_local(folder) if folder.is_local else _walk_remote(folder):
        files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(folder, f"holds over {MAX_FILES:,} files", "Name the photos' own folder with --images")
    return sorted(files, key=lambda file: file.name)


def parent_of(location: Location) -> Location:
    """The folder above; the same folder at the top of a host, bucket or archive."""
    if location.relative:
        return Location(location.root, posixpath.dirname(location.relative.rstrip("/")))
    if "://" not in location.root:
        return Location(os.path.dirname(location.root))
    first, chain, rest = location.root.partition("::")
    url, mark, query = first.partition("?")
    protocol, _, path = url.partition("://")
    path = path.rstrip("/")
    above = posixpath.dirname(path) or ("" if chain else path)
    return Location(f"{protocol}://{above}{mark}{query}{chain}{rest}")


def name_of(location: Location) -> str:
    return posixpath.basename(location.path.rstrip("/"))


def for_each(function: Callable[[T], R], items: Iterable[T], store: Location) -> list[R]:
    """In order. Many at a time where each call waits for the network."""
    if store.is_local:
        return [function(item) for item in items]
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, items))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _walk_local(folder: Location) -> Iterator[File]:
    """Follows links, since projects often link to their photos."""
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, above = pending.pop()
        path = os.path.realpath(os.path.join(folder.path, prefix))
        if path in above or not os.path.isdir(path) or (prefix and not os.access(path, os.R_OK | os.X_OK)):
            continue
        if len(above) > MAX_NESTING:
            raise InputError(folder, f"has folders over {MAX_NESTING} deep", "Name the photos' folder with --images")
        with os.scandir(path) as entries:
            for entry in entries:
                if _is_hidden(entry.name):
                    continue
                name = prefix + entry.name
                if os.path.isfile(entry):
                    status = entry.stat()
                    yield File(name, folder / name, status.st_size, str(status.st_mtime_ns))
                else:
                    pending.append((f"{name}/", (*above, path)))


def _walk_remote(folder: Location) -> Iterator[File]:
    prefix = folder.path.rstrip("/") + "/" if folder.path else ""
    is_web = prefix.startswith(("http://", "https://"))
    found: dict[str, dict[str, Any]] = folder.fs.find(prefix, detail=True, maxdepth=MAX_NESTING if is_web else None)
    for path, entry in found.items():
        relative = path.removeprefix(prefix)
        name = unquote(relative) if is_web else relative
        if path.startswith(prefix) and not any(not part or _is_hidden(part) for part in name.split("/")):
            version = next((str(entry[field]) for field in _VERSION_FIELDS if entry.get(field)), "")
            yield File(name, folder / relative, entry.get("size"), version.strip('"'))

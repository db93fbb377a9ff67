"""Exports are made in a scratch folder and then moved into place, so they appear whole or not at all."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from distmvs.errors import InputError
from distmvs.location import Location

_SCRATCH = ".distmvs-"


@contextmanager
def staged(target: Location, is_folder: bool, overwrite: bool) -> Iterator[Path]:
    """The path to write. Temporary files may lie beside it. Of an existing folder, only namesakes are replaced."""
    _require_free(target, is_folder, overwrite)
    place = Path(target.path).resolve() if target.is_local else None
    try:
        if place:
            place.parent.mkdir(parents=True, exist_ok=True)
        beside = place if place is None or place.is_dir() else place.parent  # on the target's own disk
        scratch = tempfile.TemporaryDirectory(".partial", _SCRATCH, beside)
    except OSError as error:
        raise InputError(target, f"cannot be written ({error.strerror})", "Check the path and your rights") from None
    with scratch as folder:
        made = Path(folder) / f"export{PurePosixPath(str(target)).suffix.lower()}"
        if is_folder:
            made.mkdir()
        yield made
        _require_free(target, is_folder, overwrite)
        if place is None:
            _upload(made, target)
        elif not place.is_dir():
            made.replace(place)
        else:
            for file in _files_in(made):
                (place / file).parent.mkdir(parents=True, exist_ok=True)
                (made / file).replace(place / file)


def name_inside(view_name: str) -> PurePosixPath:
    """A photo's path, changed only if it would lead out of a folder."""
    parts = view_name.replace("\\", "/").split("/")
    return PurePosixPath(*("__" if part == ".." else part for part in parts))


def _require_free(target: Location, is_folder: bool, overwrite: bool) -> None:
    if not target.exists():
        return
    if target.fs.isdir(target.path) != is_folder:
        found, needed = ("file", "folder") if is_folder else ("folder", "file")
        raise InputError(target, f"is a {found}, and this export is a {needed}", "Give another name")
    if not overwrite and (not is_folder or any(not name.startswith(_SCRATCH) for name in target.listing())):
        raise InputError(target, "already exists", "Give another name, or --overwrite")


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _upload(made: Path, target: Location) -> None:
    """An object store has no folders to rename, so a failed upload takes back the files that it has added."""
    if made.is_file():
        _put(made, target)
        return
    added = []
    try:
        for file in _files_in(made):
            if not (target / file).exists():
                added.append(target / file)
            _put(made / file, target / file)
    except BaseException:
        for location in added:
            location.remove()
        raise


def _put(file: Path, target: Location) -> None:
    target.request(lambda: target.fs.put_file(str(file), target.path))

"""The manifest, which says what the result is, and the indexes that it points to."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

from distmvs.location import Location
from distmvs.store import layout
from distmvs.store.layout import DamagedObject
from distmvs.store.objects import StoredObject, checksum


@dataclass(frozen=True)
class Manifest:
    """Small whatever the scene's size: all that grows with it is in the indexes."""

    run: str  # the id of the run that published it
    views: str  # the index with a line per depth map
    points: str  # the index with a line per file of points
    objects: str  # the index of every object known to be sound, for the next run
    cell_size: float
    point_spacing: float
    crs: str | None
    summary: dict[str, Any]

    def publish(self, out: Location) -> None:
        (out / layout.MANIFEST).publish(json.dumps({"format": layout.FORMAT} | asdict(self), indent=1).encode())

    @classmethod
    def read(cls, out: Location) -> Manifest | None:
        """None before any run has finished."""
        try:
            record = json.loads((out / layout.MANIFEST).read_bytes())
            layout.require_known_format(out, record["format"])
            return cls(**{field.name: record[field.name] for field in fields(cls)})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError):
            raise DamagedObject(out / layout.MANIFEST, "is damaged", "`distmvs run` makes it again") from None


def publish_index(out: Location, lines: Iterable[dict[str, Any]]) -> str:
    """Returns its path, which follows from its bytes."""
    text = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
    data = gzip.compress(text, compresslevel=1, mtime=0)
    path = layout.object_path(layout.INDEX, checksum(data))
    (out / path).publish(data)
    return path


def read_index(out: Location, path: str) -> Iterator[dict[str, Any]]:
    stored = StoredObject.open(out / path, whole=True)
    data = stored.read(0, stored.size)
    if path != layout.object_path(layout.INDEX, checksum(data)):
        raise DamagedObject(stored.location, "does not match its checksum", "`distmvs run` makes it again")
    return map(json.loads, gzip.decompress(data).splitlines())

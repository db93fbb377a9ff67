"""What a run's folder already holds, and which of it can be trusted without reading it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distmvs.location import Location
from distmvs.store import layout
from distmvs.store.layout import DamagedObject
from distmvs.store.manifest import Manifest, read_index


@dataclass(slots=True)
class Entry:
    """An object that was written whole, or read back and found sound."""

    bytes: int
    record: dict[str, Any]
    seconds: float | None  # that it took to make, where that is known
    stamp: str | None = None  # as the store listed it afterwards; None until the next listing


class Stock:
    def __init__(self, out: Location, distrust: bool = False) -> None:
        self.out = out
        self.manifest: Manifest | None = None
        self.entries: dict[str, Entry] = {}
        with suppress(DamagedObject):  # objects carry their own records, so nothing is lost
            self.manifest = Manifest.read(out)
            lines = read_index(out, self.manifest.objects) if self.manifest else ()
            self.entries = {line.pop("path"): Entry(**line) for line in lines}
        if distrust:
            for entry in self.entries.values():
                entry.stamp = "to be verified"
        self.listed = layout.list_objects(out)

    def is_sound(self, path: str) -> bool:
        entry = self.entries.get(path)
        return entry is not None and (entry.stamp is None or self.listed.get(path) == (entry.bytes, entry.stamp))

    def add(self, path: str, size: int, record: dict[str, Any], seconds: float | None) -> None:
        earlier = self.entries.get(path)
        self.entries[path] = Entry(size, record, earlier.seconds if seconds is None and earlier else seconds)

    def discard(self, path: str) -> None:
        self.entries.pop(path, None)
        self.listed.pop(path, None)

    def list_again(self) -> None:
        self.listed = layout.list_objects(self.out)
        for path, entry in self.entries.items():
            if entry.stamp is None:
                entry.stamp = self.listed[path].stamp if path in self.listed else "missing"

    def lines(self, needed: Collection[str]) -> Iterator[dict[str, Any]]:
        """For the index of objects. The record of a needed one is kept even when `clean` has dropped the object."""
        for path, entry in sorted(self.entries.items()):
            if path in self.listed or path in needed:
                yield {"path": path, **{name: getattr(entry, name) for name in Entry.__slots__}}

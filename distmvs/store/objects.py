"""The bytes of one stored object, read whole or by range."""

from __future__ import annotations

from dataclasses import dataclass

import xxhash

from distmvs.location import Location
from distmvs.store.layout import DamagedObject


def checksum(data: bytes | bytearray | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@dataclass(frozen=True, eq=False)
class StoredObject:
    location: Location
    size: int
    data: bytes | None = None  # all of it, where that has been fetched

    @classmethod
    def open(cls, location: Location, whole: bool = False) -> StoredObject:
        try:
            if not whole:
                return cls(location, location.size())
            data = location.read_bytes()
        except FileNotFoundError:
            raise DamagedObject(location, "is missing", "`distmvs run` makes it again") from None
        return cls(location, len(data), data)

    @property
    def is_remote(self) -> bool:
        """Whether each read is a request."""
        return self.data is None and not self.location.is_local

    def read(self, start: int, end: int) -> memoryview:
        if not 0 <= start <= end <= self.size:
            raise DamagedObject(self.location, "is cut short or damaged")
        if self.data is not None:
            return memoryview(self.data)[start:end]
        try:
            return memoryview(self.location.read_range(start, end) if end > start else b"")
        except FileNotFoundError:
            raise DamagedObject(self.location, "is missing") from None

    def verify(self, data: bytes | bytearray | memoryview, expected: str) -> None:
        if checksum(data) != expected:
            raise DamagedObject(self.location, "does not match its checksum")

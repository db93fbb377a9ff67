"""An object while it is being written. It is published only once whole, since a store keeps a stream that broke off."""

import io
import tempfile
from typing import BinaryIO

import xxhash

IN_MEMORY_BYTES = 1 << 27

Finished = bytes | BinaryIO


class Draft(io.RawIOBase):
    """In memory while it is small, and then in a file without a name."""

    def __init__(self) -> None:
        self._file: BinaryIO = io.BytesIO()
        self._hash = xxhash.xxh3_64()

    def writable(self) -> bool:
        return True

    def write(self, data: bytes | memoryview) -> int:  # type: ignore[override]
        if isinstance(self._file, io.BytesIO) and self.tell() + len(data) > IN_MEMORY_BYTES:
            held, self._file = self._file, tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(held.getbuffer())
        self._hash.update(data)
        return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def cut(self) -> str:
        """The checksum of what was written since the last cut."""
        digest = self._hash.hexdigest()
        self._hash.reset()
        return digest

    def take_back(self, start: int) -> bytes:
        """Removes and returns all from this offset on."""
        self._file.seek(start)
        data = self._file.read()
        self._file.seek(start)
        self._file.truncate()
        return data

    def finished(self) -> Finished:
        self._file.flush()
        return self._file.getvalue() if isinstance(self._file, io.BytesIO) else self._file


def size_of(data: Finished) -> int:
    return len(data) if isinstance(data, bytes) else data.seek(0, io.SEEK_END)

"""Files and folders at a local path or any fsspec URL."""

from __future__ import annotations

import os
import posixpath
import re
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distmvs.errors import InputError
from distmvs.extras import missing_extra

_EXTRA_FOR_PROTOCOL = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}


@dataclass(frozen=True)
class Location:
    """A URL that the user gave, and a path below it.

    Only `root` is ever parsed as a URL, so a name from a project file cannot reach another host.
    """

    root: str
    relative: str = ""

    @classmethod
    def of(cls, url: str | os.PathLike[str] | Location) -> Location:
        if isinstance(url, Location):
            return url
        text = os.fspath(url)
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> Location:
        return Location(self.root, f"{self.relative}/{name}" if self.relative else name)

    def __str__(self) -> str:
        """For messages and records: without any password or query that the URL holds."""
        root = re.sub(r"(?<=://)[^/@]*:[^/]*@|\?.*", "", self.root) if "://" in self.root else self.root
        return posixpath.join(root, self.relative) if self.relative else root

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return _resolve(self.root)[0]

    @property
    def path(self) -> str:
        """The path as `fs` knows it."""
        root = _resolve(self.root)[1]
        return posixpath.join(root, self.relative.lstrip("/")) if self.relative else root

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def publish(self, data: bytes) -> None:
        """Write the file so that readers see all of it or none."""
        if not self.is_local:
            self.fs.pipe_file(self.path, data)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@lru_cache(maxsize=256)
def _resolve(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in url:
        return LocalFileSystem(), url
    protocol = url.partition("://")[0]
    try:
        # Cached listings would hide what other machines have written since.
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        raise missing_extra(f"the driver for {protocol}://", _EXTRA_FOR_PROTOCOL.get(protocol, "all"), error) from error
    except ValueError as error:
        raise InputError(
            Location(url), "is not a URL that fsspec knows", "Give a path or a URL like s3://bucket/key"
        ) from error

"""Opens a project's files within the limits, and words what is wrong with them."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from pydantic import TypeAdapter, ValidationError

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.scene.limits import MAX_JSON_BYTES, MAX_LINE_CHARACTERS, MAX_MODEL_BYTES
from distmvs.scene.listing import open_binary

T = TypeVar("T")

READ_AHEAD = 8 << 20
EXPORT_AGAIN = "Copy or export the file again"


@contextmanager
def open_file(file: Location, limit: int = MAX_MODEL_BYTES) -> Iterator[tuple[IO[bytes], int]]:
    """The open file and its size."""
    try:
        size = file.size()
        if size > limit:
            raise InputError(file, f"is over the limit of {limit >> 20:,} MB for such a file", "Split the project")
        opened = open_binary(file, size, READ_AHEAD)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(file, "is missing", EXPORT_AGAIN) from None
    except PermissionError:
        raise InputError(file, "may not be read", "Check its permissions") from None
    with opened:
        yield opened, size


class Lines:
    """A text file's lines, stripped, and how far reading has come."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self.number = 0
        self.is_unfinished = False  # the latest line has no line break

    def __iter__(self) -> Iterator[str]:
        while line := self._text.readline(MAX_LINE_CHARACTERS):
            self.number += 1
            self.is_unfinished = not line.endswith("\n")
            if len(line) == MAX_LINE_CHARACTERS:
                raise ValueError(f"it is over {MAX_LINE_CHARACTERS >> 20} MB long")
            yield line.strip()


@contextmanager
def open_lines(file: Location, form: str, limit: int = MAX_MODEL_BYTES) -> Iterator[Lines]:
    """What parsing a line raises becomes an InputError that names the line, and the `form` that it should have."""
    with open_file(file, limit) as (opened, _):
        lines = Lines(io.TextIOWrapper(opened, encoding="utf-8-sig"))
        try:
            yield lines
        except UnicodeDecodeError:
            raise InputError(file, "is not UTF-8 text", "Save it as UTF-8") from None
        except (ValueError, IndexError, OverflowError) as error:
            why = "it has too few values" if isinstance(error, IndexError) else str(error)[:200]
            fault = "is cut off or cannot be read" if lines.is_unfinished else "cannot be read"
            raise InputError(file, f"line {lines.number} {fault} ({why})", f"{EXPORT_AGAIN}; {form}") from None


def read_json(file: Location, schema: TypeAdapter[T], limit: int = MAX_JSON_BYTES) -> T:
    with open_file(file, limit) as (opened, _):
        start = opened.read(4096).removeprefix(codecs.BOM_UTF8)
        if b"\0" in start:
            raise InputError(file, "is not UTF-8 text", "Save it as JSON in UTF-8")
        data = start + opened.read()
    try:
        return schema.validate_json(data)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors(include_input=False)[:5]
        ]
        raise InputError(file, f"cannot be read ({'; '.join(problems)})", EXPORT_AGAIN) from None

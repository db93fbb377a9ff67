"""Errors that are shown to users as a message and an exit code, never as a traceback."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    VIEWS_LEFT_OUT = 3


class DistmvsError(Exception):
    """A failure with a known cause: what it concerns, what went wrong and what to do."""

    exit_code = ExitCode.FAILED

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        self.subject, self.cause, self.remedy = str(subject), cause, remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."


class InputError(DistmvsError):
    """A file, setting or argument that cannot be used."""

    exit_code = ExitCode.BAD_INPUT


class PhotoError(InputError):
    """One photo cannot be read. Its view is left out, and the run goes on."""

    def __init__(self, view_name: str, cause: str, remedy: str) -> None:
        super().__init__(view_name, cause, remedy)

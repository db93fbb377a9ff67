"""What a search needs from the thing that it tunes."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from distmvs.config.jobs import Search, TuneJob, TuneTrainingJob
from distmvs.location import Location
from distmvs.tuning.space import Space


class Subject(Protocol):
    """Made and prepared on the driver, then copied to each of Tune's actors, which runs one trial after another."""

    space: Space

    @property
    def quality(self) -> str:
        """The name of what is measured."""

    @property
    def rounds(self) -> int: ...

    def prepare(self, work: Location) -> Any:
        """Do what all trials share. Returns values that change whenever the input does."""

    def trial(self, number: int, changes: Mapping[str, Any]) -> Iterator[dict[str, float]]:
        """After each round, the `quality` and `seconds` so far, and any other figures."""


def subject_of(job: Search) -> Subject:
    """Checks the job's settings and space, and reads nothing else."""
    if isinstance(job, TuneJob):
        from distmvs.runtime.tune.reconstruction import Reconstruction

        return Reconstruction(job)
    from distmvs.runtime.tune.training import Training

    assert isinstance(job, TuneTrainingJob)
    return Training(job)

"""distmvs tune"""

from typing import Annotated

import typer

from distmvs.cli import options
from distmvs.errors import InputError


def command(
    file: Annotated[str, typer.Argument(metavar="CONFIG", help="A job file with a search space: a path or a URL.")],
    address: options.Address = None,
    assignments: options.Assignments = None,
) -> None:
    """Search for better settings with Ray Tune. Running again goes on with the trials that are left."""
    from distmvs.config.jobs import Search, load_job
    from distmvs.config.loading import parse_assignments
    from distmvs.runtime.jobs.performing import perform

    job = load_job(file, parse_assignments(assignments or []))
    if not isinstance(job, Search):
        raise InputError(file, f"is a job of the kind {job.kind}, with no space to search", "See docs/tuning.md")
    raise typer.Exit(perform(job, address))

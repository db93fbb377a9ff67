"""distmvs submit"""

import json
from functools import partial
from typing import Annotated

import typer

from distmvs.cli import options
from distmvs.errors import InputError

_DASHBOARD = "The cluster's dashboard. [default: $RAY_ADDRESS, or http://127.0.0.1:8265]"


def command(
    file: Annotated[str | None, typer.Argument(metavar="[JOB]", help="A job file: a path or a URL.")] = None,
    address: Annotated[str | None, typer.Option(metavar="URL", help=_DASHBOARD)] = None,
    assignments: options.Assignments = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id instead of following it.")] = False,
    here: Annotated[bool, typer.Option("--here", help="Carry the job out in this process.")] = False,
    any_version: Annotated[bool, typer.Option("--any-version", help="Accept another Ray or Python.")] = False,
    list_jobs: Annotated[bool, typer.Option("--list", help="List the cluster's jobs.")] = False,
    as_json: options.Json = False,
    attach: Annotated[str | None, typer.Option(metavar="ID", help="Follow this job.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="ID", help="Stop this job.")] = None,
) -> None:
    """Send a reconstruction, training or search to a Ray cluster. Submitting again goes on from what is stored."""
    from distmvs.config.jobs import load_job
    from distmvs.config.loading import parse_assignments
    from distmvs.runtime.jobs import checks, performing, places

    if sum(map(bool, (file, list_jobs, attach, stop))) != 1 or (here and (detach or not file)):
        remedy = "Give a job file (with --detach, --here or neither), or --list, or --attach ID, or --stop ID"
        raise InputError("submit", "does one thing at a time", remedy)
    job = load_job(file, parse_assignments(assignments or [])) if file else None
    if job and here:
        raise typer.Exit(performing.perform(job, address))
    if job:
        places.refuse_secrets(job)
        checks.check(job)

    from distmvs.runtime.jobs.cluster import Cluster
    from distmvs.runtime.jobs.submitting import listing, submit

    cluster, say = Cluster(address), partial(typer.echo, err=True)
    if list_jobs:
        rows = listing(cluster)
        lines = (f"{row['id']:<31} {row['status']:<10} {row['started']}  {row['out']}" for row in rows)
        print(json.dumps(rows, indent=2) if as_json else "\n".join(lines) or "No jobs")
        return
    if stop:
        print("Stopped. Submitting it again goes on from there." if cluster.stop(stop) else "It had ended already.")
        return
    job_id = submit(job, cluster, say, any_version) if job else str(attach)
    if detach:
        print(job_id)
        return
    say(f"Following {job_id}. Ctrl-C leaves it running.")
    try:
        raise typer.Exit(cluster.follow(job_id, partial(print, end="", flush=True)))
    except KeyboardInterrupt:
        say(f"It goes on. Follow it with --attach {job_id}, or end it with --stop {job_id}")
        raise typer.Exit(performing.INTERRUPTED) from None

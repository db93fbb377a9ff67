"""Sends a job to a cluster. Its command is always the same; what it is to do travels as data."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

from distmvs.config.jobs import Job, RunJob, Search
from distmvs.errors import InputError
from distmvs.runtime.jobs import performing
from distmvs.runtime.jobs.cluster import Cluster
from distmvs.runtime.jobs.package import environment_for
from distmvs.runtime.jobs.places import for_cluster, storage_extras
from distmvs.store.layout import fingerprint

COMMAND = f"python -m {performing.__name__}"
MAX_JOB_BYTES = 48_000  # Linux takes 128 kB in one variable or argument, and Ray passes the job on in both
_STOP_SECONDS = 20  # for a stopped job to record that, and to give back its machines


def submit(job: Job, cluster: Cluster, say: Callable[[str], None], any_version: bool = False) -> str:
    """Returns the job's id. If the same job is running already, that is the one."""
    values = for_cluster(job, cluster.is_on_this_machine)
    payload = performing.encoded(values)
    if len(payload) > MAX_JOB_BYTES * 4 / 3:
        raise InputError(
            "the job", f"is over {MAX_JOB_BYTES // 1000} kB", "Name views by a pattern, a box or a polygon"
        )
    about = {"distmvs": job.kind, "out": values["out"].rstrip("/"), "fingerprint": fingerprint(values)}
    for other in cluster.jobs():
        theirs = other.metadata or {}
        if not other.status.is_terminal() and theirs["out"] == about["out"]:
            if theirs["fingerprint"] != about["fingerprint"]:
                remedy = f"Wait for it, or end it with: distmvs submit --stop {other.submission_id}"
                raise InputError(about["out"], "is being written by another job", remedy)
            say("This job is running already")
            return str(other.submission_id)

    environment = environment_for(cluster, _extras(job), any_version, say)
    environment["env_vars"] = {performing.JOB_VARIABLE: payload, "RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}
    job_id = f"distmvs-{job.kind}-{uuid.uuid4().hex[:8]}"
    cluster.start(job_id, COMMAND, environment, about)
    return job_id


def listing(cluster: Cluster) -> list[dict[str, Any]]:
    return [
        {
            "id": job.submission_id,
            "status": str(job.status).lower(),
            "exit_code": job.driver_exit_code,
            "started": datetime.fromtimestamp((job.start_time or 0) / 1000).astimezone().isoformat(timespec="seconds"),
            "out": (job.metadata or {})["out"],
        }
        for job in cluster.jobs()
    ]


def _extras(job: Job) -> set[str]:
    extras = storage_extras(job) | (set() if isinstance(job, RunJob) else {"tune"})
    asked = [
        float(job.settings.get("runtime", {}).get("gpus_per_actor") or 0),
        job.gpus_per_trial if isinstance(job, Search) else getattr(job, "gpus_per_worker", 0),
        job.settings.get("device") == "cuda",
    ]
    return extras | ({"cuda"} if any(asked) else set())

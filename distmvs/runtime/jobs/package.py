"""Compares a cluster with this installation, and makes up the difference in the job's runtime environment."""

from __future__ import annotations

import base64
import json
import platform
import uuid
from collections.abc import Callable, Collection, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

import distmvs
from distmvs.errors import DistmvsError, InputError
from distmvs.runtime.jobs import probe
from distmvs.runtime.jobs.cluster import Cluster

_PROBE_COMMAND = """python -c 'import base64, os; exec(base64.b64decode(os.environ["DISTMVS_PROBE"]))'"""
_PROBE_SECONDS = 120


def require_same_version(cluster: Cluster, what: str, theirs: str, ours: str) -> None:
    if theirs.split(".")[:2] != ours.split(".")[:2]:
        remedy = f"Use the same {what} on both, or add --any-version to try all the same"
        raise InputError(cluster.name, f"has {what} {theirs}, and this machine has {ours}", remedy)


def environment_for(
    cluster: Cluster, extras: Collection[str], any_version: bool, say: Callable[[str], None]
) -> dict[str, Any]:
    """Empty for a cluster that has this very package, and all that it needs."""
    if not any_version:
        require_same_version(cluster, "Ray", cluster.ray_version, metadata.version("ray"))
    needed = list(requirements("distmvs", extras))
    found = _probe(cluster, {"ray", *(requirement.name for requirement in needed)})
    if not found["libraries"]["ray"]:
        raise _without_python(cluster)
    if not any_version:
        require_same_version(cluster, "Python", found["python"], platform.python_version())
    environment: dict[str, Any] = {}
    if found["digest"] != probe.digest():
        say(f"The cluster has {'another' if found['digest'] else 'no'} distmvs, so this one is sent with the job")
        environment |= {"py_modules": [str(Path(distmvs.__file__).parent)], "excludes": ["__pycache__"]}
    if lacking := unmet(needed, found["libraries"]):
        say(f"Each node will install with pip, which takes a while: {', '.join(lacking)}")
        environment |= {"pip": lacking, "config": {"setup_timeout_seconds": 3600}}
    return environment


def requirements(package: str, extras: Collection[str]) -> Iterator[Requirement]:
    """Ray itself is left out, since a job cannot replace its cluster's; the libraries of its extras are not."""
    for requirement in map(Requirement, metadata.requires(package) or ()):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            if requirement.name != "ray":
                requirement.marker = None
                yield requirement
            elif beyond := requirement.extras - {"default"}:
                usual = {other.name for other in requirements("ray", ["default"])}
                yield from (other for other in requirements("ray", beyond) if other.name not in usual)


def unmet(needed: Collection[Requirement], versions: dict[str, str | None]) -> list[str]:
    def is_met(requirement: Requirement) -> bool:
        version = versions[requirement.name]
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    return sorted({str(requirement) for requirement in needed if not is_met(requirement)})


def _probe(cluster: Cluster, libraries: Collection[str]) -> dict[str, Any]:
    """The Jobs API tells only Ray's version, so a job of a moment finds out the rest."""
    job_id = f"distmvs-probe-{uuid.uuid4().hex[:12]}"
    script = base64.b64encode(Path(probe.__file__).read_bytes()).decode()
    variables = {"DISTMVS_PROBE": script, "DISTMVS_LIBRARIES": ",".join(sorted(libraries))}
    cluster.start(job_id, _PROBE_COMMAND, {"env_vars": variables}, {})
    if not cluster.wait(job_id, _PROBE_SECONDS).status.is_terminal():
        cluster.stop(job_id)
        raise DistmvsError(cluster.name, f"started no job in {_PROBE_SECONDS} s", "Check that its head has memory left")
    lines = cluster.logs(job_id).splitlines()
    cluster.forget(job_id)
    for line in lines:
        if line.startswith(probe.MARK):
            return dict(json.loads(line.removeprefix(probe.MARK)))
    raise _without_python(cluster)


def _without_python(cluster: Cluster) -> InputError:
    remedy = "Run `ray start` with its Python environment activated"
    return InputError(cluster.name, "has no `python` with Ray on its head's PATH", remedy)

"""Drops what neither the result nor a run needs."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from distmvs.location import Location
from distmvs.store import layout, runs
from distmvs.store.manifest import Manifest, read_index

_KEPT_RECORDS = 10


class Cleaned(NamedTuple):
    objects: int = 0
    bytes: int = 0
    kept_because: str | None = None


def clean(out: Location, tiles: bool = False) -> Cleaned:
    """Only files named like a run's objects are touched."""
    layout.require_run(out)
    # A run announces itself and then waits for any cleaning to end, so the two never miss each other.
    with runs.announced(out, "clean"):
        records = runs.read_records(out, "run")
        if any(record["state"] == "running" for record in records):
            return Cleaned(kept_because="a run is in progress")
        manifest = Manifest.read(out)
        if manifest is None:
            return Cleaned(kept_because="no run has finished, and the next goes on from what is stored")

        listed = layout.list_objects(out, partial=True)
        needed = {manifest.views, manifest.points, manifest.objects}
        for index in [manifest.points] if tiles else [manifest.points, manifest.views]:
            needed |= {line["path"] for line in read_index(out, index)}
        dropped, kept_because = listed.keys() - needed, None
        if records and records[0]["id"] > manifest.run and records[0]["state"] != "finished":
            known = {line["path"] for line in read_index(out, manifest.objects)}
            dropped = {path for path in dropped if path in known or path.endswith(".partial")}
            kept_because = "the last run did not finish, and the next goes on from what it stored"

        old_runs = runs.record_ids(out, "run")[_KEPT_RECORDS:] + runs.record_ids(out, "clean")[_KEPT_RECORDS:]
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(Location.remove, (out / path for path in [*dropped, *map(runs.record_path, old_runs)])))
        return Cleaned(len(dropped), sum(listed[path].size for path in dropped), kept_because)

"""A record per run, rewritten every few seconds: how others see what it is doing, and whether it still lives."""

from __future__ import annotations

import json
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import psutil

from distmvs.errors import DistmvsError
from distmvs.location import Location, without_secrets
from distmvs.store import layout
from distmvs.store.manifest import Manifest

BEAT_SECONDS = 3.0
SILENCE_SECONDS = 120.0  # after which a run on another machine counts as killed
_NEWEST = 32  # records that are read, of each command

_NAME = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{8}-(run|clean)\.json")


@contextmanager
def announced(out: Location, command: str, describe: Callable[[], dict[str, Any]] = dict) -> Iterator[str]:
    """Keeps the record of `run` or `clean` fresh during the block, and then says how it ended. Yields its id."""
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex[:8]}-{command}"
    fixed = {"format": layout.FORMAT, "id": run_id, "started": time.time(), "host": socket.gethostname()}
    fixed |= {"pid": os.getpid(), "process_started": psutil.Process().create_time()}
    ended = threading.Event()

    def publish(state: str, error: str | None = None) -> None:
        record = fixed | describe() | {"state": state, "error": error, "updated": time.time()}
        (out / record_path(run_id)).publish(json.dumps(record, indent=1).encode())

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(OSError, DistmvsError):  # the work itself reports a store that fails
                publish("running")

    publish("running")
    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    ending: tuple[str, str | None] = ("interrupted", None)
    try:
        yield run_id
        ending = ("finished", None)
    except Exception as error:
        ending = ("failed", without_secrets(str(error)))
        raise
    finally:
        ended.set()
        thread.join()
        with suppress(OSError, DistmvsError):
            publish(*ending)


def record_path(run_id: str) -> str:
    return f"{layout.RUNS}/{run_id}.json"


def record_ids(out: Location, command: str) -> list[str]:
    """Newest first."""
    matches = map(_NAME.fullmatch, (out / layout.RUNS).listing())
    return sorted((match[0].removesuffix(".json") for match in matches if match and match[1] == command), reverse=True)


def read_records(out: Location, command: str) -> list[dict[str, Any]]:
    """Newest first. The state of one whose process has gone is `killed`."""

    def read(run_id: str) -> dict[str, Any] | None:
        try:
            record = json.loads((out / record_path(run_id)).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return record | {"state": "killed"} if record["state"] == "running" and not _lives(record) else record

    with ThreadPoolExecutor(8) as threads:
        return [record for record in threads.map(read, record_ids(out, command)[:_NEWEST]) if record]


def running(out: Location, command: str) -> list[dict[str, Any]]:
    return [record for record in read_records(out, command) if record["state"] == "running"]


def read_status(out: Location) -> dict[str, Any]:
    """`run` is the record of the run in progress, or else of the latest; `result` is the manifest's summary."""
    layout.require_run(out)
    records = read_records(out, "run")
    run = next((record for record in records if record["state"] == "running"), records[0] if records else None)
    manifest = Manifest.read(out)
    return {"state": run["state"] if run else "starting", "run": run, "result": manifest and manifest.summary}


def _lives(record: dict[str, Any]) -> bool:
    if record["host"] != socket.gethostname():
        return time.time() - record["updated"] < SILENCE_SECONDS
    try:
        process = psutil.Process(record["pid"])
        return abs(process.create_time() - record["process_started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

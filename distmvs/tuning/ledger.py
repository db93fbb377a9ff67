"""A search's folder: what is being searched, and a record of each trial that has ended. It resumes from these."""

from __future__ import annotations

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.store.layout import fingerprint, require_known_format

FORMAT = 1
MARKER, TRIALS, WORK = "search.json", "trials", "work"


@dataclass
class Trial:
    number: int
    changes: dict[str, Any]  # to the job's settings, by dotted name; none in trial 0
    rounds: list[dict[str, float]] = field(default_factory=list)  # `score`, `quality` and `seconds` so far, and more
    state: Literal["finished", "stopped", "failed"] = "failed"
    error: str | None = None


class Ledger:
    def __init__(self, out: Location) -> None:
        self.out = out
        self._basis: dict[str, str] = {}
        if (out / MARKER).exists():
            self._basis = self._read(out / MARKER)["basis"]
        elif others := sorted(name for name in out.listing() if not name.startswith(".")):
            raise InputError(out, f"holds files that are not a search's ({others[0]})", "Give a new or empty folder")
        names = [name for name in (out / TRIALS).listing() if re.fullmatch(r"\d+\.json", name)]
        with ThreadPoolExecutor(16) as threads:
            records = threads.map(self._read, (out / TRIALS / name for name in names))
            self.trials = sorted((Trial(**record["trial"]) for record in records), key=lambda trial: trial.number)
        if all(trial.state == "failed" for trial in self.trials):  # whatever was wrong may have been mended
            for name in names:
                (out / TRIALS / name).remove()
            self.trials, self._basis = [], {}

    def require_same(self, **basis: Any) -> None:
        """Trials are comparable only while these stay as they were."""
        for name, value in basis.items():
            if self._basis.setdefault(name, fingerprint(value)) != fingerprint(value):
                cause = f"holds the trials of a search that differs in its {name}"
                raise InputError(self.out, cause, "Give another folder as out")
        (self.out / MARKER).publish(json.dumps({"format": FORMAT, "basis": self._basis}, indent=1).encode())

    def add(self, trial: Trial) -> None:
        record = {"format": FORMAT, "trial": asdict(trial)}
        (self.out / TRIALS / f"{trial.number:04d}.json").publish(json.dumps(record, indent=1).encode())
        self.trials.append(trial)

    def _read(self, file: Location) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(file.read_bytes())
            require_known_format(self.out, record["format"])
        except (ValueError, KeyError, TypeError):
            raise InputError(file, "is damaged", "Delete it, and run the same command again") from None
        return record

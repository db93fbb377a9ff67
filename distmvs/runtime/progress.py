"""What has happened in a run so far: for the terminal, the run's record, Ray's metrics and the summary."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

from distmvs.runtime.graph import Counts, Node, State
from distmvs.runtime.pool import Joined
from distmvs.runtime.steps import Outcome, Stage, WorkerCrash

# A step's cost against the other stages', until one has been timed.
_SHARES = {Stage.ESTIMATE: 1.0, Stage.REFINE: 1.5, Stage.CHECK: 0.4, Stage.REDUCE: 0.1}
_FIRST_GUESS_SECONDS = 2.0
_PACE_SECONDS = 120.0  # the time left follows the pace of this long, since the pool changes
_MOST_CRASHES = 5  # tracebacks that are kept


class Progress:
    def __init__(self, say: Callable[[str], None], started: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._say, self.started, self._clock = say, started, clock
        self.phase = "starting"
        self.counts = Counts()  # of the graph at hand
        self.actors = 0
        self.seconds: dict[Stage, float] = dict.fromkeys(Stage, 0.0)  # summed over steps
        self.made: Counter[Stage] = Counter()
        self.events: Counter[str] = Counter()
        self.peak_memory = 0
        self.notes: list[str] = []
        self.left_out: dict[str, str] = {}
        self.remade: list[str] = []
        self.crashes: list[str] = []
        self._said: set[str] = set()
        self._pace: deque[tuple[float, Counter[Stage]]] = deque()
        self._seconds_left: float | None = None

    def say(self, text: str) -> None:
        """Once."""
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def note(self, text: str) -> None:
        """Say it, and keep it for the summary."""
        if text not in self._said:
            self.notes.append(text)
        self.say(text)

    def count(self, event: str) -> None:
        self.events[event] += 1

    def joined(self, event: Joined) -> None:
        self.count("actors_started")
        if event.compiling:
            self.say("Compiling kernels, for a minute at most. Later runs on this machine reuse them.")
        if not self._pace:
            self._pace.append((self._clock(), self.made.copy()))

    def finished(self, node: Node, outcome: Outcome) -> None:
        self.peak_memory = max(self.peak_memory, outcome.peak_memory)
        if node.state is State.MAKING:
            self.made[node.stage] += 1
            self.seconds[node.stage] += outcome.seconds

    def leave_out(self, name: str, cause: str) -> None:
        self.left_out[name] = cause
        self.say(f"{name} is left out: {cause}")

    def damaged(self, path: str, cause: str) -> None:
        self.remade.append(path)
        self.note(f"{path} {cause}, and is made again")

    def crashed(self, crash: WorkerCrash) -> None:
        if len(self.crashes) < _MOST_CRASHES and crash.args[1] not in self.crashes:
            self.crashes.append(crash.args[1])

    def work_left(self, stages: Iterable[Stage]) -> float:
        """In seconds of one step at a time."""
        return sum(self._step_seconds(s) * (self.counts.needed[s] - self.counts.stored[s]) for s in stages)

    def update_time_left(self) -> None:
        if not self._pace:
            return
        now = self._clock()
        if now - self._pace[-1][0] >= 1:
            self._pace.append((now, self.made.copy()))
        while len(self._pace) > 2 and now - self._pace[1][0] > _PACE_SECONDS and self._pace[1][1] != self.made:
            self._pace.popleft()
        since, made_then = self._pace[0]
        done = sum(self._step_seconds(stage) * (self.made[stage] - made_then[stage]) for stage in Stage)
        self._seconds_left = self.work_left(Stage) * (now - since) / done if done else None

    def snapshot(self) -> dict[str, Any]:
        """Safe to call from another thread."""
        counts = self.counts
        return {
            "phase": self.phase,
            "seconds": self._clock() - self.started,
            "seconds_left": self._seconds_left if self.phase == "working" else None,
            "actors": self.actors,
            "stages": {
                stage.value: {"done": counts.stored[stage], "total": counts.needed[stage], "made": self.made[stage]}
                for stage in Stage
            },
            "left_out": dict(self.left_out),
            "crashes": list(self.crashes),
        }

    def _step_seconds(self, stage: Stage) -> float:
        if self.made[stage]:
            return self.seconds[stage] / self.made[stage]
        timed = sum(_SHARES[other] * self.made[other] for other in Stage)
        return _SHARES[stage] * (sum(self.seconds.values()) / timed if timed else _FIRST_GUESS_SECONDS)

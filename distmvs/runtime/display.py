"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from typing import Any

from distmvs.runtime.wording import duration, progress_line

_FIRST_LINE_SECONDS = 5.0
_LONGEST_SILENCE = 60.0


class Display:
    """Shows nothing."""

    def __init__(self) -> None:
        self.opened = time.monotonic()

    def say(self, text: str) -> None:
        pass

    def update(self, snapshot: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass


class Lines(Display):
    """Less often as the run goes on."""

    def __init__(self) -> None:
        super().__init__()
        self._next = self.opened + _FIRST_LINE_SECONDS

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def update(self, snapshot: dict[str, Any]) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + min(max(snapshot["seconds"] / 10, _FIRST_LINE_SECONDS), _LONGEST_SILENCE)
            self.say(progress_line(snapshot))


class Bars(Display):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        super().__init__()
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[tail]}")
        self._bars = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
        self._tasks: dict[str, Any] = {}

    def say(self, text: str) -> None:
        self._bars.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def update(self, snapshot: dict[str, Any]) -> None:
        stages, left = snapshot["stages"], snapshot["seconds_left"]
        whole = {key: sum(stage[key] for stage in stages.values()) for key in ("done", "total")}
        tail = duration(snapshot["seconds"]) + ("" if left is None else f", about {duration(left)} left")
        self._bars.start()
        for name, counts in (stages | {"all": whole}).items():
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(name, tail="")
            self._bars.update(
                self._tasks[name], completed=counts["done"], total=counts["total"] or None, tail=tail * (name == "all")
            )
        self._bars.refresh()

    def close(self) -> None:
        self._bars.stop()


def open_display(shown: bool) -> Display:
    if not shown:
        return Display()
    return Bars() if sys.stderr.isatty() else Lines()

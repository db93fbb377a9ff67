"""Ranks a search's trials, and writes the best settings, the table and the plot."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from distmvs.config.loading import with_overrides
from distmvs.errors import DistmvsError
from distmvs.location import Location, without_secrets
from distmvs.tuning.ledger import Trial
from distmvs.tuning.plot import Dot, Panel, as_svg

BEST, TABLE, PLOT, FRONT = "best.yaml", "trials.csv", "tradeoffs.svg", "front"


@dataclass(frozen=True)
class Standings:
    trials: list[Trial]
    best: Trial  # of those that finished
    figures: dict[int, dict[str, float]]  # by number. A stopped trial's are estimates of what it would have ended with

    @classmethod
    def of(cls, out: Location, trials: Sequence[Trial]) -> Standings:
        ordered = sorted(trials, key=lambda trial: trial.number)
        finished = [trial for trial in ordered if trial.state == "finished"]
        if not finished:
            raise DistmvsError(out, f"no trial has finished (the first: {ordered[0].error})", "Mend that and run again")
        best = max(finished, key=lambda trial: trial.rounds[-1]["score"])
        return cls(ordered, best, {t.number: _extended(t, best) for t in ordered if t.state != "failed"})

    def front(self) -> list[Trial]:
        """From quick to good: the trials that no other beats in both time and quality."""
        numbers = _undominated({n: (-row["seconds"], row["quality"]) for n, row in self.figures.items()})
        by_number = {trial.number: trial for trial in self.trials}
        return [by_number[number] for number in numbers]

    def publish(self, out: Location, settings: Mapping[str, Any], quality: str) -> None:
        front = {f"trial-{trial.number:04d}.yaml": trial for trial in self.front()}
        for name in (out / FRONT).listing().keys() - front.keys():
            if name.startswith("trial-"):
                (out / FRONT / name).remove()
        for name, trial in front.items():
            (out / FRONT / name).publish(self._as_yaml(trial, settings, quality))
        (out / TABLE).publish(without_secrets(self._as_csv()).encode())
        (out / PLOT).publish(as_svg(self._panels(quality)).encode())
        (out / BEST).publish(self._as_yaml(self.best, settings, quality))

    def _as_yaml(self, trial: Trial, settings: Mapping[str, Any], quality: str) -> bytes:
        values, row = with_overrides(settings, trial.changes), self.figures[trial.number]
        heading = f"# Trial {trial.number}: {quality} {row['quality']:.2f} in {row['seconds']:.3g} core-seconds\n"
        return (heading + without_secrets(yaml.safe_dump(values, sort_keys=False, allow_unicode=True))).encode()

    def _as_csv(self) -> str:
        rows = [
            {"trial": trial.number, "state": trial.state, "rounds": len(trial.rounds)}
            | self.figures.get(trial.number, {})
            | {name: json.dumps(value) if isinstance(value, list) else value for name, value in trial.changes.items()}
            | {"error": trial.error}
            for trial in self.trials
        ]
        text = io.StringIO()
        columns = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "error")
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def _panels(self, quality: str) -> list[Panel]:
        def panel(x: str, y: str, x_label: str, y_label: str, sign: int) -> Panel:
            dots = {
                trial.number: Dot(row[x], row[y], trial.number, describe(trial.changes), trial.state == "finished")
                for trial in self.trials
                if (row := self.figures.get(trial.number))
            }
            front = _undominated({number: (sign * dot.x, dot.y) for number, dot in dots.items()})
            return Panel(x_label, y_label, list(dots.values()), [dots[number] for number in front], self.best.number)

        panels = [panel("seconds", "quality", "core-seconds", quality, -1)]
        if "recall" in self.best.rounds[-1]:
            panels.append(panel("recall", "precision", "recall", "precision", 1))
        return panels


def describe(changes: Mapping[str, Any]) -> str:
    shown = (
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in changes.items()
    )
    return without_secrets(" ".join(shown)) or "the starting settings"


def _extended(trial: Trial, finished: Trial) -> dict[str, float]:
    """The trial's figures, moved as a finished trial's moved over the rounds that this one did not run."""
    if trial.state == "finished":
        return trial.rounds[-1]
    then, end = finished.rounds[min(len(trial.rounds), len(finished.rounds)) - 1], finished.rounds[-1]
    figures = {name: value + end[name] - then[name] for name, value in trial.rounds[-1].items()}
    shares = {name: min(max(value, 0), 100) for name, value in figures.items() if name not in ("score", "seconds")}
    return figures | shares | {"seconds": trial.rounds[-1]["seconds"] * end["seconds"] / then["seconds"]}


def _undominated(points: Mapping[int, tuple[float, float]]) -> list[int]:
    """Higher is better in both. By falling first value."""
    front: list[int] = []
    for number in sorted(points, key=lambda number: points[number], reverse=True):
        if not front or points[number][1] > points[front[-1]][1]:
            front.append(number)
    return front

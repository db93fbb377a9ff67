"""Ray Tune's parts, made to start from a search's ledger and to add to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any

import optuna
from ray import tune
from ray.tune.result import DONE, TRAINING_ITERATION
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from distmvs.errors import DistmvsError
from distmvs.location import without_secrets
from distmvs.runtime.tune.subject import Subject
from distmvs.tuning.ledger import Trial
from distmvs.tuning.space import Space

SCORE = "score"
_RANDOM_TRIALS = 6  # before Optuna begins to follow the scores


class Rounds(tune.Trainable):
    """A step is a round. The actor serves one trial after another, and keeps its caches between them."""

    def setup(self, config: dict[str, Any], subject: Subject, time_weight: float) -> None:  # type: ignore[override]
        self._subject, self._time_weight = subject, time_weight
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._rounds = self._subject.trial(new_config["number"], dict(new_config["changes"]))
        return True

    def step(self) -> dict[str, Any]:
        try:
            figures = next(self._rounds)
        except DistmvsError as error:
            return {DONE: True, "error": without_secrets(str(error))}
        score = figures["quality"] - self._time_weight * math.log2(figures["seconds"])
        is_last = self.iteration + 1 == self._subject.rounds
        return {DONE: is_last, SCORE: score, "figures": list({SCORE: score, **figures}.items())}


class Searcher(OptunaSearch):
    """Trial 0 has the starting settings, which need not lie in the space. Optuna suggests the others."""

    def __init__(self, space: Space, rounds: int, seed: int, earlier: Sequence[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # With the same seed, a resumed search would draw its first trials again.
        sampler = optuna.samplers.TPESampler(seed=seed + len(earlier), n_startup_trials=_RANDOM_TRIALS)
        super().__init__(space.distributions(), metric=SCORE, mode="max", sampler=sampler)
        self._settings, self._rounds = space, rounds
        self._numbers = {trial.number for trial in earlier}
        for trial in earlier:
            if trial.changes:
                scores = [row[SCORE] for row in trial.rounds]
                failed, stopped = trial.state == "failed", trial.state == "stopped"
                last = scores[-1] if scores else math.nan
                self.add_evaluated_point(space.point(trial.changes), last, failed, stopped, scores)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        number = next(number for number in count() if number not in self._numbers)
        self._numbers.add(number)
        changes = self._settings.changes(super().suggest(trial_id) or {}) if number else {}
        return {"number": number, "changes": list(changes.items())}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id in self._ot_trials and SCORE in result:
            super().on_trial_result(trial_id, result | {TRAINING_ITERATION: result[TRAINING_ITERATION] - 1})

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The score of a stopped trial is over fewer rounds, so Optuna learns of it as pruned."""
        if trial_id not in self._ot_trials:
            return
        if error or not result or SCORE not in result:
            super().on_trial_complete(trial_id, None, error=True)
        elif result[TRAINING_ITERATION] < self._rounds:
            self.on_trial_result(trial_id, result)
            super().on_trial_complete(trial_id, None)
        else:
            super().on_trial_complete(trial_id, result)


class Halving(ASHAScheduler):
    """After rounds 1, 2, 4, ... a trial in the worse half is stopped. Trial 0 never is."""

    def __init__(self, rounds: int, earlier: Sequence[Trial]) -> None:
        super().__init__(metric=SCORE, mode="max", max_t=rounds, reduction_factor=2)
        for trial in earlier:
            stand_in: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}", config={"number": trial.number})
            self.on_trial_add(stand_in, stand_in)
            for done, row in enumerate(trial.rounds, 1):
                self.on_trial_result(stand_in, stand_in, {TRAINING_ITERATION: done, SCORE: row[SCORE]})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision: str = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["number"] else self.CONTINUE


class Recorder(tune.Callback):
    """Hands over each trial as it ends."""

    def __init__(self, rounds: int, ended: Callable[[Trial], None], waiting: Callable[[bool], None]) -> None:
        self._rounds, self._ended, self._waiting = rounds, ended, waiting
        self._open: dict[str, Trial] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a way of resuming that is not used here."""
        return tune.Callback, ()

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._waiting(not any(trial.status == trial.RUNNING for trial in trials))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict, **info: Any) -> None:
        record = self._record(trial)
        record.error = result.get("error")
        if "figures" in result:
            record.rounds.append(dict(result["figures"]))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        record = self._record(trial)
        if not record.error:
            record.state = "finished" if len(record.rounds) == self._rounds else "stopped"
        self._ended(record)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        record, error = self._record(trial), trial.get_error()
        lines = str(getattr(error, "cause", None) or error or "").strip().splitlines()
        record.error = without_secrets(lines[0]) if lines else "it lost its worker"
        self._ended(record)

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._open.pop(trial.trial_id, None)  # it starts again from its first round

    def _record(self, trial: Any) -> Trial:
        return self._open.setdefault(trial.trial_id, Trial(trial.config["number"], dict(trial.config["changes"])))

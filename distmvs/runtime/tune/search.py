"""A search from start to end."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext

from distmvs.config.jobs import Search
from distmvs.errors import DistmvsError
from distmvs.extras import require
from distmvs.location import Location
from distmvs.runtime import session
from distmvs.runtime.jobs.room import require_room_here
from distmvs.runtime.tune.subject import Subject, subject_of
from distmvs.tuning.ledger import WORK, Ledger, Trial
from distmvs.tuning.standings import Standings, describe

_OBJECT_STORE_BYTES = 1 << 30  # the samples and their truth travel through it; it takes memory only as it fills
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the ledger is up to date at every moment
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no score
    "RAY_AIR_NEW_OUTPUT": "0",
}


def search(job: Search, address: str | None = None, say: Callable[[str], None] = print) -> tuple[Standings, str]:
    """Run the trials that the job's folder lacks, and publish the results there. Also returns the quality's name."""
    subject, out = subject_of(job), Location.of(job.out)
    require("optuna", "tune")
    address = address or job.settings.get("runtime", {}).get("address")
    is_private = session.is_private(address)
    ledger = Ledger(out)
    searched = {name: value for name, value in job.settings.items() if name != "runtime"}
    scoring = job.model_dump(mode="json", include={"kind", "time_weight", "sample_views"})
    scoring["scenes"] = [(bool(entry.truth), entry.tolerance) for entry in getattr(job, "scenes", ())]
    ledger.require_same(settings=searched, space=job.space, scoring=scoring)

    def ended(trial: Trial) -> None:
        ledger.add(trial)
        say(_line(trial, subject))
        if trial.state == "finished" and (so_far := Standings.of(out, ledger.trials)).best is trial:
            so_far.publish(out, job.settings, subject.quality)

    # On this machine the shared work starts a Ray of its own if it needs one, which is quicker to start than Tune's.
    with nullcontext() if is_private else session.connected(address):
        ledger.require_same(input=subject.prepare(out / WORK))
        if ledger.trials:
            say(f"Going on after {len(ledger.trials)} of {job.trials} trials")
        if len(ledger.trials) < job.trials:
            with session.connected(address, agents=True, object_store_memory=_OBJECT_STORE_BYTES, log_to_driver=False):
                if is_private:
                    require_room_here("a trial", job.cpus_per_trial, job.gpus_per_trial)
                _run_trials(job, subject, list(ledger.trials), ended)
    standings = Standings.of(out, ledger.trials)
    standings.publish(out, job.settings, subject.quality)
    return standings, subject.quality


def _run_trials(job: Search, subject: Subject, earlier: list[Trial], ended: Callable[[Trial], None]) -> None:
    tune = require("ray.tune", "tune")
    from distmvs.runtime.tune.glue import Halving, Recorder, Rounds, Searcher

    last_busy = time.monotonic()

    def waiting(is_idle: bool) -> None:
        nonlocal last_busy
        last_busy = last_busy if is_idle else time.monotonic()
        if time.monotonic() - last_busy > job.wait_seconds:
            need = f"{job.cpus_per_trial} CPU and {job.gpus_per_trial:g} GPU on one node"
            remedy = "Add such a node, or raise wait_seconds if one is coming"
            raise DistmvsError("Ray", f"no trial started in {job.wait_seconds:g} s. One needs {need}", remedy)

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # failures are in the ledger, without their secrets
    trainable = tune.with_parameters(Rounds, subject=subject, time_weight=job.time_weight)
    # Trials leave nothing in Tune's own folder, so the nodes need not share it.
    with tempfile.TemporaryDirectory(prefix="distmvs-tune-") as folder, session.environment(_TUNE_SETTINGS):
        tune.Tuner(
            tune.with_resources(trainable, {"CPU": job.cpus_per_trial, "GPU": job.gpus_per_trial}),
            tune_config=tune.TuneConfig(
                search_alg=Searcher(subject.space, subject.rounds, job.seed, earlier),
                scheduler=Halving(subject.rounds, earlier) if job.stop_early else None,
                num_samples=job.trials - len(earlier),
                max_concurrent_trials=job.parallel_trials,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=folder,
                verbose=0,
                callbacks=[Recorder(subject.rounds, ended, waiting)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=1),
            ),
        ).fit()


def _line(trial: Trial, subject: Subject) -> str:
    if trial.state == "failed":
        outcome = f"failed ({trial.error})"
    else:
        outcome = f"{subject.quality} {trial.rounds[-1]['quality']:.2f}, {trial.rounds[-1]['seconds']:.3g} core-seconds"
        outcome += f", stopped after round {len(trial.rounds)} of {subject.rounds}" * (trial.state == "stopped")
    return f"Trial {trial.number}: {outcome}; {describe(trial.changes)}"

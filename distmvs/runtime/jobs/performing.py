"""Carries out a job in this process. A submitted job runs this module on the cluster's head."""

import base64
import json
import os
import signal
import sys

from distmvs.config.jobs import Job, RunJob, Search, TrainJob, parse_job
from distmvs.config.loading import with_overrides
from distmvs.errors import DistmvsError, ExitCode
from distmvs.location import Location, without_secrets
from distmvs.runtime.jobs.checks import check, run_settings

JOB_VARIABLE = "DISTMVS_JOB"
INTERRUPTED = 130


def encoded(values: object) -> str:
    """For an environment variable, in which Ray would expand any `$NAME`."""
    return base64.b64encode(json.dumps(values).encode()).decode()


def perform(job: Job, address: str | None = None) -> int:
    """Prints progress and a summary, and returns the exit code."""
    try:
        if isinstance(job, RunJob):
            return _run(job, address)
        if isinstance(job, TrainJob):
            return _train(job, address)
        assert isinstance(job, Search)
        return _search(job, address)
    except (KeyboardInterrupt, SystemExit):  # Ray's own handlers of signals exit, and Ray Train's with code 0
        print("Interrupted. Finished work is kept: the same job goes on from there.", file=sys.stderr)
        return INTERRUPTED


def _run(job: RunJob, address: str | None) -> int:
    from distmvs.runtime.driver import reconstruct
    from distmvs.runtime.wording import summary_text

    config = run_settings(with_overrides(job.settings, {"runtime.address": address} if address else {}))
    result = reconstruct(job.scene, job.out, config, progress=True)
    print(summary_text(result.summary, result.location))
    return ExitCode.VIEWS_LEFT_OUT if result.left_out else ExitCode.DONE


def _train(job: TrainJob, address: str | None) -> int:
    from distmvs.runtime.jobs.training import train_on_ray
    from distmvs.training.checkpoint import SCORE, WEIGHTS

    check(job)
    best = train_on_ray(job, address).best
    print(f"Best: {best[SCORE]:.1f}% of validation depths within a pixel, at step {best['step']}.")
    print(f"Weights: {Location.of(job.out) / WEIGHTS}")
    return ExitCode.DONE


def _search(job: Search, address: str | None) -> int:
    from distmvs.runtime.tune.search import search
    from distmvs.tuning.standings import BEST, PLOT, describe

    standings, quality = search(job, address, lambda line: print(line, flush=True))
    best, out = standings.best, Location.of(job.out)
    start = f", from {standings.figures[0]['quality']:.2f} at the start" if 0 in standings.figures else ""
    print(f"Best: trial {best.number}, {quality} {best.rounds[-1]['quality']:.2f}{start}; {describe(best.changes)}")
    if failed := sum(trial.state == "failed" for trial in standings.trials):
        print(f"{failed} of {len(standings.trials)} trials failed")
    print(f"Trade-offs: {out / PLOT}\nUse it with: --config {out / BEST}")
    return ExitCode.DONE


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return perform(parse_job(json.loads(base64.b64decode(os.environ[JOB_VARIABLE]))))
    except (DistmvsError, OSError) as error:
        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        return getattr(error, "exit_code", ExitCode.FAILED)


if __name__ == "__main__":
    sys.exit(main())

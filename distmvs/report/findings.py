"""What went wrong in a run, and what its user can do about it."""

from __future__ import annotations

from typing import NamedTuple

from distmvs.result import Result, StoredView

_WEAK_SHARE = 0.1  # of a view's pixels; fewer are confirmed by others only when something is amiss
_THIN_SHARE = 0.3  # the same, of a whole run's


class Finding(NamedTuple):
    problem: str
    remedy: str


def agreed_share(view: StoredView) -> float | None:
    """None for a view that fusion did not check."""
    pixels = view.survivors.get("pixels")
    return view.survivors["agreed"] / pixels if pixels else None


def is_weak(view: StoredView) -> bool:
    share = agreed_share(view)
    return share is not None and share < _WEAK_SHARE


def find_problems(result: Result) -> list[Finding]:
    """The gravest first."""
    summary, findings = result.summary, []
    if summary.get("failure"):
        _, cause, remedy = summary["failure"]
        return [Finding(f"The run failed: {cause}.", f"{remedy}.")]
    if result.left_out:
        remedy = "Mend what the table below names, and run the same command again. Only what is missing is redone."
        findings.append(Finding(f"{_views(len(result.left_out))} left out.", remedy))
    survivors = summary["survivors"]
    if survivors["agreed"] < _THIN_SHARE * survivors["pixels"]:
        problem = f"Other views confirm only {survivors['agreed'] / survivors['pixels']:.0%} of all pixels."
        remedy = (
            "Sky, water and blank surfaces cannot match. If they do not explain it, check the poses and the lens"
            " calibration, or take photos with more overlap."
        )
        findings.append(Finding(problem, remedy))
    if weak := [view.name for view in result.views.values() if is_weak(view)]:
        names = ", ".join(weak[:5]) + (", ..." if len(weak) > 5 else "")
        problem = f"{_views(len(weak))} confirmed in under {_WEAK_SHARE:.0%} of the pixels: {names}"
        remedy = "Look at the worst views below. Solve a wrong pose again, drop a blurred photo, or add photos nearby."
        findings.append(Finding(problem, remedy))
    if summary["bad_points"]:
        problem = f"{summary['bad_points']:,} points were dropped, as not finite or far astray."
        findings.append(Finding(problem, "If they are many, check the poses, or set scene.depth_range."))
    return findings


def _views(count: int) -> str:
    return "1 view was" if count == 1 else f"{count:,} views were"

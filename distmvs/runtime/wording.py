"""A run's progress and summary as text."""

from typing import Any

_MOST_NAMED = 20


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def progress_line(snapshot: dict[str, Any]) -> str:
    stages = [f"{name} {n['done']:,}/{n['total']:,}" for name, n in snapshot["stages"].items() if n["total"]]
    parts = [
        duration(snapshot["seconds"]),
        ", ".join(stages) or snapshot["phase"],
        counted(snapshot["actors"], "actor"),
    ]
    if snapshot["seconds_left"] is not None:
        parts.append(f"about {duration(snapshot['seconds_left'])} left")
    return "; ".join(parts)


def left_out_lines(left_out: dict[str, str]) -> list[str]:
    if not left_out:
        return []
    lines = [f"  {name}: {reason}" for name, reason in list(left_out.items())[:_MOST_NAMED]]
    if len(left_out) > _MOST_NAMED:
        lines.append(f"  and {len(left_out) - _MOST_NAMED:,} more, which `distmvs status --json` lists")
    return [f"{counted(len(left_out), 'view')} left out:", *lines]


def status_text(status: dict[str, Any], out: object) -> str:
    state, run, result = status["state"], status["run"], status["result"]
    lines = []
    if run is None:
        lines.append("Starting: the scene is being read and planned.")
    elif state != "finished":
        lines.append(f"{state.capitalize()} on {run['host']}: {progress_line(run)}")
        lines += [run["error"]] if run["error"] else []
        lines += left_out_lines(run["left_out"])
        lines += ["Running the same command again goes on from there."] if state in ("killed", "interrupted") else []
    if result and not result["failure"]:
        lines.append(("Finished: " if state == "finished" else "The stored result: ") + summary_text(result, out))
    return "\n".join(lines)


def summary_text(summary: dict[str, Any], out: object) -> str:
    made, stored = summary["made"], summary["bytes"]
    work = [f"{name} {made[name]:,} in {duration(s)}" for name, s in summary["stage_seconds"].items() if made[name]]
    rows = {
        "Models": ", ".join(f"{name} for {counted(views, 'view')}" for name, views in summary["models"].items()),
        "Steps": ", ".join(work) or "none: all was stored already",
        "Stored": f"{size(stored['tiles'])} of depth tiles, {size(stored['points'])} of points",
        "Memory": summary["peak_worker_memory"] and f"{size(summary['peak_worker_memory'])} in the largest worker",
        "Dropped": summary["bad_points"] and f"{counted(summary['bad_points'], 'point')}, not finite or far astray",
        "CRS": summary["crs_name"],
        "Heights": summary["heights"],
    }
    first = f"{counted(summary['points'], 'point')} from {counted(summary['views'], 'view')}"
    return "\n".join(
        [
            f"{first} in {duration(summary['seconds'])}, at {out}",
            *(f"  {label:<8}{text}" for label, text in rows.items() if text),
            *left_out_lines(summary["left_out"]),
        ]
    )

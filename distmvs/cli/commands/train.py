"""distmvs train"""

from typing import Annotated

import typer

from distmvs.cli.options import Assignments, ConfigFile


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The network's name.")],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="A pool, synthetic scene, DTU, BlendedMVS or a finished run. Repeatable."),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Where to write. [default: trained-MODEL]")] = None,
    steps: Annotated[int | None, typer.Option(help="The length of the training.")] = None,
    preset: Annotated[str | None, typer.Option(help="shipped or paper.")] = None,
    init: Annotated[str | None, typer.Option(metavar="WEIGHTS", help="Start from a file, or from: shipped.")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the first weights and every sample.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    config_file: ConfigFile = None,
    assignments: Assignments = None,
) -> None:
    """Train a network. Run the same command again to resume."""
    from distmvs.config.loading import load_settings, parse_assignments
    from distmvs.location import Location
    from distmvs.training.checkpoint import SCORE, WEIGHTS
    from distmvs.training.config import TrainConfig
    from distmvs.training.trainer import train

    named = {
        "model": model,
        "data": data,
        "steps": steps,
        "preset": preset,
        "init": init,
        "seed": seed,
        "device": device,
    }
    given = {name: value for name, value in named.items() if value is not None}
    config = load_settings(TrainConfig, config_file, parse_assignments(assignments or []) | given)
    folder = Location.of(out or f"trained-{model}")
    best = train(config, folder, _print_row).best
    print(f"Best: {best[SCORE]:.1f}% of validation depths within a pixel, at step {best['step']}.")
    print(f"Curves: {folder / 'curves.svg'}")
    print(f"Use it with: --model {model} --set models.{model}.weights={folder / WEIGHTS}")


def _print_row(row: dict[str, float]) -> None:
    figures = (f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}" for name, value in row.items())
    print("  ".join(figures), flush=True)

"""Collects the commands, and turns known failures into a message and an exit code."""

import importlib
import pkgutil
import sys

import typer

from distmvs.cli import commands
from distmvs.errors import DistmvsError, ExitCode


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def describe() -> None:
        """Posed photos to depth maps and one fused point cloud."""

    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    try:
        build_app()(prog_name="distmvs")
    except DistmvsError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(ExitCode.FAILED)

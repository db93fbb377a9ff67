"""`distmvs evaluate`"""

import json
from typing import Annotated

import typer

from distmvs.cli.options import Json


def command(
    out: Annotated[str, typer.Argument(metavar="OUT", help="A run's folder, or any program's PLY, LAS or LAZ cloud.")],
    truth: Annotated[str, typer.Option(metavar="T", help="A cloud, a PLY mesh, or a folder of PFM depth maps.")],
    tolerance: Annotated[float | None, typer.Option(help="For precision and recall. Default: 2 pixels' size.")] = None,
    max_distance: Annotated[float | None, typer.Option(help="The means' cut-off. Default: 10 tolerances.")] = None,
    as_json: Json = False,
) -> None:
    """Score a run against the truth: accuracy, completeness, precision, recall, F1 and depth errors."""
    from distmvs.evaluation.evaluating import describe, evaluate

    scores = evaluate(out, truth, tolerance, max_distance)
    print(json.dumps(scores) if as_json else describe(scores))

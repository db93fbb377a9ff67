"""distmvs convert"""

from typing import Annotated

import typer


def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The network's name.")],
    checkpoint: Annotated[str, typer.Argument(metavar="IN", help="Its authors' checkpoint: a path or a URL.")],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The new .safetensors file.")],
) -> None:
    """Turn a checkpoint of a network's authors into weights for its paper preset."""
    from distmvs.location import Location
    from distmvs.models.weights_conversion import convert

    file = Location.of(out)
    network = convert(model, Location.of(checkpoint), file)
    print(f"Converted {sum(parameter.numel() for parameter in network.parameters()):,} parameters.")
    print(f"Use them with: --model {model} --set models.{model}.weights={file}")

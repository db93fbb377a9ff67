"""A folder of rendered groups of views: `python -m distmvs.training.pool FOLDER`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
import typer
from safetensors import SafetensorError, safe_open

from distmvs.errors import InputError
from distmvs.geometry import Camera
from distmvs.location import Location
from distmvs.training.views import TrainingView

FORMAT_VERSION = 1
PATTERN = "group_*.safetensors"


def write_pool(
    folder: Path,
    groups: Annotated[int, typer.Option(help="How many scenes to render.")] = 1000,
    textures: Annotated[Path | None, typer.Option(help="A folder of photos to texture them with.")] = None,
    views: Annotated[int, typer.Option(help="Views of each scene.")] = 4,
    width: int = 320,
    height: int = 240,
    seed: Annotated[int, typer.Option(help="The first scene's seed; the others count up from it.")] = 0,
) -> None:
    """Render those groups that the folder does not hold yet."""
    from distmvs.synthetic.groups import random_group

    for number in range(seed, seed + groups):
        file = Location.of(folder) / PATTERN.replace("*", f"{number:07d}")
        if file.exists():
            continue
        group = random_group(number, views, width, height, textures=textures)
        arrays = {f"rgb_{index}": view.photo.rgb for index, view in enumerate(group)}
        arrays |= {f"depth_{index}": view.truth.depth for index, view in enumerate(group)}
        record = {"format": FORMAT_VERSION, "cameras": [view.photo.camera.as_json() for view in group]}
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        file.publish(safetensors.numpy.save(contiguous, {"distmvs": json.dumps(record)}))


class Pool:
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob(PATTERN))
        self.working_set = len(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def draw(self, index: int, sources: int, rng: np.random.Generator) -> Sequence[TrainingView]:
        try:
            with safe_open(self.files[index], "numpy") as file:
                cameras = json.loads(file.metadata()["distmvs"])["cameras"]
                first = 0 if rng.random() < 0.4 else int(rng.integers(len(cameras)))
                others = np.resize(rng.permutation([i for i in range(len(cameras)) if i != first]), sources)
                return [
                    TrainingView(
                        file.get_tensor(f"rgb_{i}"), file.get_tensor(f"depth_{i}"), Camera.from_json(cameras[i])
                    )
                    for i in (first, *others)
                ]
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(self.files[index], "is damaged", "Delete it, and render the pool again") from error


if __name__ == "__main__":
    typer.run(write_pool)

"""What a training leaves in its folder, and resumes from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import xxhash

from distmvs.errors import InputError
from distmvs.location import Location
from distmvs.models.network import Batch, Network
from distmvs.models.weights import load_renamed, read_tensors, save_network, write_tensors
from distmvs.training import curves
from distmvs.training.config import TrainConfig
from distmvs.training.optimiser import Optimiser

CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "weights.safetensors"
SCORE = "within_1px"

_FREE_TO_CHANGE = {"steps", "cpu_minutes", "device", "loaders", "validate_every", "data", "shares", "recipe"}


@dataclass
class Progress:
    step: int = 0
    cpu_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each validation
    validated_on: str = ""  # a digest of the validation samples, which a change of data or recipe changes
    first_comparable: int = 0  # the first row that was validated on those

    def note_validation(self, samples: Sequence[Batch]) -> None:
        digest = xxhash.xxh3_64_hexdigest(b"".join(sample.visible.cpu().numpy().tobytes() for sample in samples))
        if digest != self.validated_on:
            self.validated_on, self.first_comparable = digest, len(self.history)

    def share_done(self, config: TrainConfig) -> float:
        by_time = self.cpu_seconds / 60 / config.cpu_minutes if config.cpu_minutes else 0
        return min(max(self.step / config.steps, by_time), 1)

    @property
    def best(self) -> dict[str, float]:
        return max(reversed(self.history[self.first_comparable :] or self.history), key=lambda row: row[SCORE])


def save(out: Location, config: TrainConfig, network: Network, optimiser: Optimiser, progress: Progress) -> None:
    """The checkpoint and the curves, and the weights if they are the best yet."""
    if progress.best is progress.history[-1]:
        origin = {"seed": config.seed, "from_scratch": config.init is None, **progress.best}
        save_network(network, out / WEIGHTS, origin)
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    tensors |= {f"optimiser/{name}": value for name, value in optimiser.state().items()}
    write_tensors(out / CHECKPOINT, tensors, {"settings": _fixed_settings(config), "progress": asdict(progress)})
    (out / "curves.csv").publish(curves.as_csv(progress.history).encode())
    (out / "curves.svg").publish(curves.as_svg(progress.history).encode())


def resume(out: Location, config: TrainConfig, network: Network, optimiser: Optimiser) -> Progress:
    """Load the folder's checkpoint, if it has one."""
    file = out / CHECKPOINT
    if not file.exists():
        if (out / WEIGHTS).exists():
            raise InputError(out, "holds weights but no checkpoint", "Give another --out, so that they are kept")
        return Progress()
    tensors, record = read_tensors(file)
    changed = [name for name, value in _fixed_settings(config).items() if record.get("settings", {}).get(name) != value]
    if changed:
        cause = f"belongs to a training with another {', '.join(changed)}"
        raise InputError(file, cause, "Repeat that training's command, or give another --out")
    parts: dict[str, dict[str, Any]] = {"network": {}, "optimiser": {}}
    for path, value in tensors.items():
        part, _, name = path.partition("/")
        parts[part][name] = value
    load_renamed(network, parts["network"], {name: name for name in network.state_dict()}, file)
    optimiser.restore(parts["optimiser"])
    return Progress(**record["progress"])


def _fixed_settings(config: TrainConfig) -> dict[str, Any]:
    settings: dict[str, Any] = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE) | {
        "optimiser": config.recipe.get("optimiser")
    }
    # A URL may hold a password, which a Location leaves out of its text.
    return settings | {name: str(Location(settings[name])) for name in ("init", "validation") if settings[name]}

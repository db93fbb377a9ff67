"""The settings of a training."""

from typing import Any, Literal

from pydantic import Field

from distmvs.config.section import Section


class TrainConfig(Section):
    model: str = "rmvsnet"
    """The network to train."""

    data: tuple[str, ...] = ()
    """Pools, synthetic scenes, DTU, BlendedMVS or finished runs. Without any, a pool is rendered beside the output."""

    shares: tuple[float, ...] = ()
    """How often each entry of `data` is drawn from, relative to the others. Without it, equally."""

    validation: str | None = None
    """Data to validate on. Without it, the first few items of the first `data` are set aside."""

    preset: Literal["shipped", "paper"] = "shipped"
    """The architecture, when starting from scratch."""

    architecture: dict[str, Any] = Field(default_factory=dict)
    """Changes to that preset."""

    init: str | None = None
    """Weights to start from, which bring their architecture: a path, a URL or `shipped`."""

    recipe: dict[str, Any] = Field(default_factory=dict)
    """Changes to the network's recipe: its crops, sources, batch size and rate."""

    steps: int = Field(10_000, ge=1)
    """The length of the training. The rate falls to zero over it."""

    cpu_minutes: float | None = Field(None, gt=0)
    """Ends the schedule after this much processor time, if that comes first. Such a training is not repeatable."""

    seed: int = Field(0, ge=0)
    """Fixes the first weights and every sample."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if torch finds one."""

    loaders: int | None = Field(None, ge=0, le=64)
    """Processes that cut samples ahead of the steps. Without it, none on a CPU and four for a GPU."""

    validate_every: int = Field(250, ge=1)
    """Steps between validations. Each also writes the checkpoint and the curves."""

    validation_samples: int = Field(48, ge=1)
    """The number of crops in a validation."""

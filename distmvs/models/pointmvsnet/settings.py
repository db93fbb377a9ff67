"""What users can set under `models.pointmvsnet`."""

from typing import Any, Self

from pydantic import Field, model_validator

from distmvs.config import Config
from distmvs.config.section import Section
from distmvs.config.stages import RefineConfig
from distmvs.models.interface import ModelSpec
from distmvs.models.network_spec import NetworkSettings
from distmvs.models.registry import model_names, model_settings, model_spec

Region = tuple[float, float, float, float]  # left, top, right, bottom, as shares of a photo's sides


class Settings(NetworkSettings):
    max_megapixels: float = Field(0.45, gt=0)
    """Larger photos are reduced to this, which is the size of the shipped network's map. With `start_from`, 3."""

    iterations: int | None = Field(None, ge=0, le=16)
    """How many PointFlow iterations run; any past the third repeat it. Without it, three."""

    region: Region | None = None
    """Only this part of each photo gets the fine iterations: left, top, right and bottom, each from 0 to 1."""

    box: tuple[float, float, float, float, float, float] | None = None
    """Only what shows this box gets the fine iterations: its least x, y, z and its greatest, in the scene's frame."""

    start_from: str | None = None
    """Another model, whose depth PointFlow improves in place of the coarse volume's."""

    start_settings: dict[str, Any] = Field(default_factory=dict)
    """That model's settings."""

    subgrids: bool = False
    """Seek a point's neighbours as far apart as the coarse map's pixels, as the authors do at inference."""

    batch_statistics: bool = False
    """Batch norm uses the statistics of what it is given, as the authors do at inference, and not those of training."""

    @model_validator(mode="before")
    @classmethod
    def _keep_the_first_maps_detail(cls, values: Any) -> Any:
        return {"max_megapixels": 3.0} | values if isinstance(values, dict) and values.get("start_from") else values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.region and self.box:
            raise ValueError("give region or box, not both")
        if self.region and not all(0 <= self.region[i] < self.region[i + 2] <= 1 for i in range(2)):
            raise ValueError("region needs 0 <= left < right <= 1 and 0 <= top < bottom <= 1")
        if self.box and not all(self.box[i] < self.box[i + 3] for i in range(3)):
            raise ValueError("box needs its least x, y and z below its greatest")
        others = [name for name in model_names() if name != "pointmvsnet"]
        if self.start_from is not None and self.start_from not in others:
            raise ValueError(f"start_from must be one of {', '.join(others)}")
        if self.start_from:
            self.first_model()
        elif self.start_settings:
            raise ValueError("start_settings needs start_from")
        return self

    def first_model(self) -> tuple[ModelSpec, Section]:
        """The model that `start_from` names and its settings. PointFlow takes the place of its own refinement."""
        name = str(self.start_from)
        config = Config(models={name: self.start_settings}, refine=RefineConfig(enabled=False))
        return model_spec(name), model_settings(config, name)

"""Point-MVSNet's sizes and variants."""

from typing import NamedTuple

from pydantic import Field

from distmvs.config.section import Section
from distmvs.models.layers.hypotheses import Planes


class Iteration(NamedTuple):
    stride: int  # its map is so many times smaller than the image
    step: float  # between trial points, in planes of the coarse volume


class Architecture(Section):
    encoder: tuple[tuple[tuple[int, int], ...], ...] = (
        ((3, 8), (3, 8)),
        ((4, 16), (3, 16)),
        ((4, 32), (3, 32), (3, 32)),
    )
    """Each layer's kernel and width, for each halving of the size. The coarse volume is at the last."""

    coarse_width: int = Field(16, ge=1)
    """Of the bare convolution that ends the encoder."""

    flow_width: int | None = Field(8, ge=1)
    """Of a pyramid on that encoder, for PointFlow. None: it has its own encoder, and uses the three last levels."""

    groups: int | None = Field(4, ge=1)
    """Compare views by so many correlations, with a learned weight for each source. None: by their variance."""

    planes: Planes = Planes()
    unet: tuple[int, ...] = (8, 16, 32)

    iterations: tuple[Iteration, ...] = (Iteration(4, 0.7), Iteration(2, 0.4), Iteration(1, 0.2))

    training_planes: Planes | None = None
    training_iterations: tuple[Iteration, ...] | None = None
    """These two stand in during training."""

    warm_up: float = Field(0.05, ge=0, lt=1)
    """The share of the training that fits the coarse volume alone."""

    foreign_starts: float = Field(0.15, ge=0, le=1)
    """How often an iteration trains on noisy true depth, which prepares it for other models' maps."""

    neighbours: int = Field(11, ge=1)
    radius: int = Field(1, ge=1, le=3)
    """Neighbours are sought within so many trials, rows and columns."""

    edge_widths: tuple[int, ...] = (16, 8, 8)
    mlp: tuple[int, ...] = (16,)

    batch_norm: bool = False
    """In the encoders and PointFlow. Without it, layers have biases, and EdgeConv trains through its fused kernel."""

    metric_points: bool = False
    """Points are normalised x, y and z, and not their column, row and disparity."""

    quick_start: bool = True
    """Normalise photos and features, add the mismatch straight to the costs, and start other branches at zero."""

    sub_plane: bool = True
    """Classify the coarse depth and read it around its peak, and enlarge maps smoothly within each surface."""

    @property
    def coarse_stride(self) -> int:
        return 2 ** (len(self.encoder) - 1)


PAPER = Architecture(
    encoder=(((3, 8), (3, 8)), ((5, 16), (3, 16), (3, 16)), ((5, 32), (3, 32), (3, 32)), ((5, 64), (3, 64))),
    coarse_width=64,
    flow_width=None,
    groups=None,
    planes=Planes(count=96, disparity=None),
    unet=(8, 16, 32, 64),
    iterations=(Iteration(8, 1.0), Iteration(4, 0.75), Iteration(2, 0.15)),
    training_planes=Planes(count=48, disparity=None),
    training_iterations=(Iteration(8, 0.75), Iteration(4, 0.375)),
    warm_up=0.25,
    foreign_starts=0,
    neighbours=16,
    radius=2,
    edge_widths=(32, 32, 64),
    mlp=(64, 64, 16),
    batch_norm=True,
    metric_points=True,
    quick_start=False,
    sub_plane=False,
)

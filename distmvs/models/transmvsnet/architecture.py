"""TransMVSNet's sizes and variants. Whatever is listed per scale runs from coarse to fine, as the cascade does."""

from pydantic import Field

from distmvs.config.section import Section
from distmvs.models.layers.hypotheses import Planes

STRIDES = (4, 2, 1)

Widths = tuple[int, ...]


class Architecture(Section):
    encoder: tuple[tuple[tuple[int, int], ...], ...] = (
        ((3, 8), (3, 8)),
        ((4, 16), (3, 16)),
        ((4, 32), (3, 32)),
    )
    """Each layer's kernel and width, at full, half and quarter size."""

    pyramid: bool = False
    """Add coarser maps to finer ones before the receptive-field modules, besides the pathway after them."""

    receptive_field: tuple[Widths, Widths, Widths] = ((8, 32), (), ())
    """Per scale, the widths of a plain convolution and of the deformable ones after it."""

    attention_rounds: int = Field(1, ge=0)
    """Pairs of a self- and a cross-attention layer. 0 leaves the transformer out."""

    heads: int = Field(8, ge=1)
    position_codes: bool = False

    planes: Planes = Planes()
    """The first stage's hypotheses."""

    windows: tuple[tuple[int, float], tuple[int, float]] = ((8, 0.45), (5, 0.2))
    """For each later stage, its number of hypotheses and their spacing in first-stage planes."""

    groups: int = Field(4, ge=1)
    """Channels of a cost volume, each the correlation of a share of the feature channels."""

    unets: tuple[Widths, Widths, Widths] = ((8, 16, 32), (8, 16), (8, 16))

    guides: int = Field(4, ge=0)
    """Further channels of the U-Nets' input: from the reference's features, and the unevenness of the last depth."""

    encoder_norm: bool = False
    """Batch norm in the encoder."""

    quick_start: bool = True
    """Normalise photos and features, add correlation straight to the logits, and start other branches at zero."""

    weights_per_stage: bool = True
    """Weigh views at every stage, from their best correlation, and not once from the first stage's whole volume."""

    sub_plane: bool = True
    """Label and read depth between hypotheses, and keep edges sharp from stage to stage."""

    focal_gamma: float = Field(0.0, ge=0)
    """The focal loss's exponent. 0 is cross-entropy."""


PAPER = Architecture(
    encoder=(((3, 8), (3, 8)), ((5, 16), (3, 16), (3, 16)), ((5, 32), (3, 32), (3, 32))),
    pyramid=True,
    receptive_field=((32, 32, 32, 32), (32, 32, 32, 16), (32, 32, 32, 8)),
    attention_rounds=4,
    position_codes=True,
    planes=Planes(count=48, disparity=None),
    windows=((32, 32 / 31 * 47 / 192), (8, 4 / 7 * 47 / 192)),  # ±16 and ±2 of 192 parts of the range
    groups=1,
    unets=((8, 16, 32, 64),) * 3,
    guides=0,
    encoder_norm=True,
    quick_start=False,
    weights_per_stage=False,
    sub_plane=False,
    focal_gamma=0.0,
)

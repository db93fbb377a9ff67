"""A view's depth range, from the sparse points that it sees."""

import numpy as np

from distmvs.geometry import DepthRange

TRIMMED = 0.04  # the share of points at each end that may be outliers
REACH = 2.0  # those within this factor of the rest are believed
NEAR_MARGIN, FAR_MARGIN = 0.75, 1.4  # surfaces reach beyond their feature points


def depth_range_of(depths: np.ndarray) -> DepthRange:
    """From depths [P], of which at least one is positive."""
    depths = depths[depths > 0]
    near, far = np.quantile(depths, [TRIMMED, 1 - TRIMMED], method="nearest")
    believed = depths[(depths > near / REACH) & (depths < far * REACH)]
    return DepthRange(float(believed.min() * NEAR_MARGIN), float(believed.max() * FAR_MARGIN))

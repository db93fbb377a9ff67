import numpy as np
import pytest

from distmvs.geometry import DepthRange
from distmvs.synthetic.groups import random_group


@pytest.fixture(scope="session")
def facade():
    """Three photos, the first one's true depth, and a range that holds it."""
    views = random_group(3, views=3, width=160, height=128, kind="facade", baseline=8, rectified=False, clean=True)
    truth = views[0].truth.depth
    return (
        [view.photo for view in views],
        truth,
        DepthRange(0.8 * float(np.min(truth[truth > 0])), 1.2 * float(truth.max())),
    )

import pytest
import torch

from distmvs.geometry import DepthRange
from distmvs.models.layers.rig import Rig
from distmvs.models.network import Batch
from distmvs.models.network_model import image_tensor
from distmvs.synthetic.groups import random_group


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def range_of(view):
    depth = view.truth.depth
    return DepthRange(0.8 * float(depth[depth > 0].min()), 1.25 * float(depth.max()))


@pytest.fixture(scope="session")
def views():
    return random_group(3, views=3, width=192, height=144, kind="facade", baseline=8, rectified=False, clean=True)


@pytest.fixture(scope="session")
def problem(views):
    """The arguments of `Model.estimate`."""
    return views[0].photo, [view.photo for view in views[1:]], range_of(views[0])


@pytest.fixture(scope="session")
def make_batch(views):
    def make(width, height):
        reference, *sources = (view.photo.resized(width, height) for view in views)
        limits, truth = range_of(views[0]), torch.from_numpy(views[0].truth.depth)
        depth = torch.nn.functional.interpolate(truth[None, None], (height, width), mode="nearest-exact")[0]
        return Batch(
            image_tensor(reference),
            torch.stack([image_tensor(source) for source in sources], 1),
            Rig.of(reference.camera, [source.camera for source in sources], limits),
            depth / limits.near,
            torch.zeros(1, 3, height, width),
            torch.ones(1, len(sources), height, width, dtype=torch.bool),
        )

    return make


@pytest.fixture(scope="session")
def batch(make_batch):
    return make_batch(32, 24)

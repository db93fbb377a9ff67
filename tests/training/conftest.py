import pytest

from distmvs.training.pool import write_pool


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    write_pool(folder, groups=6, views=3, width=128, height=96)
    return folder

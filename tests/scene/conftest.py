import shutil
from pathlib import Path

import ground
import pytest
from project_writers import save_photos, write_colmap


@pytest.fixture(scope="session")
def posed():
    return ground.flight()


@pytest.fixture(scope="session")
def photos(posed):
    return ground.photos_of(posed)


@pytest.fixture(scope="session")
def _saved_photos(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("photos")
    save_photos(folder, photos, compress_level=1)
    return folder


@pytest.fixture
def folder(tmp_path, _saved_photos):
    """Holds images/ and nothing else."""
    shutil.copytree(_saved_photos, tmp_path / "project" / "images")
    return tmp_path / "project"


@pytest.fixture
def project(folder, posed):
    return write_colmap(folder, posed)


@pytest.fixture
def real_files():
    """Other programs' files, which are not part of the repository."""
    path = Path(__file__).parents[3] / "shared"
    if not (path / "formats").is_dir():
        pytest.skip("the reference files are not beside this checkout")
    return path

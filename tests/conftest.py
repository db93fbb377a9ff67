import os
import signal
from pathlib import Path

import pytest
from rig import s3

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("RAY_ADDRESS", None)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Ray's workers import the rig too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="module")
def s3_service(tmp_path_factory):
    if s3.find_minio() is None:
        stop = pytest.fail if os.environ.get("DISTMVS_REQUIRE_SERVICES") == "1" else pytest.skip
        stop(f"S3 tests need MinIO: {s3.INSTALL}")
    with s3.s3_server(tmp_path_factory.mktemp("minio")) as proxy:
        yield proxy


@pytest.fixture
def proxy(s3_service):
    """In front of the S3 server; it starts each test without delays or failures."""
    s3_service.reset()
    return s3_service


@pytest.fixture
def bucket(proxy):
    """The URL of an empty bucket on a real S3 server."""
    return s3.new_bucket()

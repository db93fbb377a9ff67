import os
import shutil

import cv2
import pycolmap
import pytest

import distmvs
from distmvs.synthetic.scenes import write_town

HOSTILE = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'<script>&amp;{{7*7}}"


@pytest.fixture(scope="session")
def hostile_name():
    return HOSTILE


@pytest.fixture(scope="session")
def troubled(tmp_path_factory):
    """A run whose photos have HTML in their names. One is missing, and another shows something else."""
    folder = tmp_path_factory.mktemp("troubled")
    images, sparse = folder / "scene" / "images", folder / "scene" / "sparse"
    write_town(folder / "scene", 8, 240, 180, seed=4)
    model = pycolmap.Reconstruction(sparse)
    for image_id, image in model.images.items():
        image.name = (images / image.name).rename(images / f"{HOSTILE}{image_id}.jpg").name
    model.write(sparse)
    (images / f"{HOSTILE}8.jpg").unlink()
    cv2.imwrite(str(images / f"{HOSTILE}1.jpg"), cv2.imread(str(images / f"{HOSTILE}1.jpg"))[::-1])
    settings = {"model": "photometric", "runtime.in_process": True, "scene.check_poses": False}
    return distmvs.reconstruct(folder / "scene", folder / "out", settings)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("DISTMVS_REQUIRE_SERVICES") == "1" else pytest.skip
        stop("Browser tests need Chromium: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    # No name resolves, so that neither Chromium nor a faulty page can reach another machine.
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--disable-quic",
        "--enable-unsafe-swiftshader",
    ]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """With `addresses`, all that it has asked for, and `errors`, those of its scripts."""
    page = browser.new_page(viewport={"width": 900, "height": 600})
    page.set_default_timeout(120_000)
    page.addresses, page.errors = [], []
    page.on("request", lambda request: page.addresses.append(request.url))
    page.on("websocket", lambda socket: page.addresses.append(socket.url))
    page.on("pageerror", lambda error: page.errors.append(error))
    yield page
    page.close()

import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing

import cv2
import numpy as np
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from distmvs.report import detail, overview
from distmvs.report.detail import Detail, Standpoint
from distmvs.report.viewer import Viewer
from distmvs.synthetic.stored_cloud import store_cloud


def test_a_browser_shows_the_cloud_then_its_detail_and_asks_nobody_else(troubled, page, hostile_name, monkeypatch):
    def covered():
        image = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return np.mean(image[300:500, 300:600].max(axis=2) > 45)

    def wait_for_status(pattern):
        page.wait_for_function(
            f"[...document.querySelectorAll('input')].some(i => {pattern}.test(i.value))", polling=300
        )

    monkeypatch.setattr(overview, "POINTS", 3000)
    with closing(Viewer(troubled, 0)) as viewer:
        viewer.server.initial_camera.position = (0, -150, 150)
        page.goto(viewer.server.url)
        wait_for_status(r"/\+ 0 in detail/")
        assert 0.001 < covered() < 0.1
        page.get_by_text("Look from this view").click()
        wait_for_status(r"/\+ \d\d+,\d+ in detail/")
        assert any(covered() > 0.5 for _ in range(5))
        assert f"{hostile_name}1.jpg" in page.locator("input").evaluate_all("inputs => inputs.map(i => i.value)")
        assert page.title() != "ran" and not page.errors
        assert all(f"//127.0.0.1:{viewer.server.get_port()}/" in url for url in page.addresses if url[:5] != "data:")


def test_the_command_listens_on_loopback_and_only_to_its_token(troubled):
    command = [sys.executable, "-m", "distmvs", "view", str(troubled.location), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1]
            assert [entry.laddr.ip for entry in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
            direct, bare = urllib.request.build_opener(urllib.request.ProxyHandler({})), url.rsplit("/", 2)[0]
            assert b"<html" in direct.open(url).read()
            with pytest.raises(urllib.error.HTTPError, match="403"):
                direct.open(bare)
            with pytest.raises(InvalidStatus, match="403"), connect(bare.replace("http", "ws"), proxy=None):
                pass
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0


def test_detail_is_full_nearby_thinner_further_off_and_within_its_budget(tmp_path, monkeypatch):
    xyz = np.mgrid[:800, :200, :1].reshape(3, -1).T * 0.1 + (5e5, 5e6, 0)
    source = Detail(store_cloud(tmp_path, [(xyz, np.zeros_like(xyz), np.zeros_like(xyz))], 0.1, 16), 2.0)
    eye = np.array([5e5 + 20, 5e6 + 10, 2])
    pieces = list(source.pieces(Standpoint(eye, np.array([1.0, 0, 0]), 0.5, 200)))
    assert pieces[0].points == len(pieces[0].chunk.rgb) and max(piece.spacing for piece in pieces) == 0.4
    assert min(piece.chunk.centre[0] for piece in pieces) > eye[0] - 4
    shown = pieces[0].chunk.offsets + pieces[0].chunk.centre
    np.testing.assert_allclose(shown, shown.round(1), atol=1e-4, rtol=0)
    monkeypatch.setattr(detail, "POINT_BUDGET", 10_000)
    assert (
        5000 < sum(piece.points for piece in source.pieces(Standpoint(eye, np.array([1.0, 0, 0]), 0.5, 200))) <= 10_000
    )

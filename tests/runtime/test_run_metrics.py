import os
import time
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import distmvs
from distmvs.runtime.session import private_ray


@pytest.mark.long
def test_progress_reaches_rays_prometheus_endpoint(small_town, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_metrics_report_interval_ms", "500")
    with private_ray(agents=True):
        import ray

        url = f"http://127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}/metrics"
        request = Request(url, headers={"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"})
        distmvs.reconstruct(small_town, tmp_path / "out", {"model": "photometric"})
        deadline, lines = time.monotonic() + 60, []
        while not lines and time.monotonic() < deadline:
            page = build_opener(ProxyHandler({})).open(request).read().decode()
            lines = [line for line in page.splitlines() if line.startswith("ray_distmvs_steps_total{")]
            time.sleep(0.5)
    assert any('stage="refine"' in line and line.endswith(" 8.0") for line in lines)

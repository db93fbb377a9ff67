import copy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import distmvs
from distmvs.export.workers import Workers
from distmvs.report import overview, pictures
from distmvs.report.overview import Overview
from distmvs.report.writing import write_report
from distmvs.synthetic.stored_cloud import store_cloud


def test_a_run_leaves_a_report_that_leads_with_its_problems_and_keeps_names_as_text(troubled, page, hostile_name):
    page.goto(f"file://{troubled.location}/report.html")
    assert page.title().startswith("distmvs report") and not page.locator("script").count()
    assert [url for url in page.addresses if not url.startswith("data:")] == [page.url]
    assert page.locator("h2").first.inner_text() == "What to do"
    left_out, weak = page.locator(".finding").all_inner_texts()
    assert "1 view was left out" in left_out and f"{hostile_name}1.jpg" in weak
    assert page.locator("td").first.inner_text() == f"{hostile_name}8.jpg"
    assert page.locator("h3").last.inner_text().startswith(f"Worst: {hostile_name}1.jpg")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 2 + 2 * 4 and min(widths) > 100
    for expected in ("photometric", f"{troubled.summary['survivors']['agreed']:,}", "refine", "fusion.min_views"):
        assert expected in page.locator("body").text_content()


def test_a_run_without_a_cloud_leaves_a_report_with_the_cause(troubled, tmp_path):
    shutil.copytree(troubled.location.path, tmp_path / "out", ignore=shutil.ignore_patterns("manifest.json"))
    settings = {"model": "photometric", "runtime.in_process": True, "scene.check_poses": False, "fusion.min_views": 20}
    with pytest.raises(distmvs.DistmvsError):
        distmvs.reconstruct(Path(troubled.location.path).with_name("scene"), tmp_path / "out", settings)
    assert "fusion.min_views=20 asks for more views" in (tmp_path / "out" / "report.html").read_text()


def test_the_report_of_20_000_views_stays_small(troubled):
    city, views = copy.copy(troubled), list(troubled.views.values())
    path = troubled.location / "report.html"
    before = path.read_bytes()
    city.views = {f"{index}": replace(views[index % len(views)], name=f"{index}") for index in range(20_000)}
    city.left_out = {f"{'long/' * 800}{index}.jpg": "is missing" for index in range(5000)}
    write_report(city)
    size = path.size()
    path.publish(before)
    assert len(before) < size < 2_000_000


def test_a_large_run_stores_its_overview_and_a_stale_or_damaged_one_is_not_used(tmp_path, monkeypatch):
    def stored(shift):
        xyz = np.random.default_rng(0).random((20_000, 3)) * (100, 100, 0) + shift
        return store_cloud(tmp_path, [(xyz, np.zeros_like(xyz), np.zeros_like(xyz))], 0.7, 64)

    monkeypatch.setattr(overview, "POINTS", 1000)
    monkeypatch.setattr(overview, "STORED_FROM", 10_000)
    result = stored(0)
    made = Overview.of(result, Workers(), store=True)
    np.testing.assert_allclose(np.histogram2d(*made.xyz.T[:2], bins=3)[0], 1000 / 9, rtol=0.15)
    np.testing.assert_array_equal(Overview.of(result, Workers(lambda *_: pytest.fail("read again"))).xyz, made.xyz)
    assert Overview.of(stored(500), Workers()).xyz.min() >= 500
    data = bytearray((tmp_path / overview.FILE).read_bytes())
    data[3000] ^= 1
    (tmp_path / overview.FILE).write_bytes(data)
    np.testing.assert_array_equal(Overview.of(stored(0), Workers()).xyz, made.xyz)


def test_the_picture_from_above_has_north_up_and_shows_the_highest_point():
    xyz = np.array([[0, 0, 0], [10, 0, 0], [10, 0, 5], [10, 0, -5], [0, 5, 1]]) + np.array([5e5, 5e6, -300])
    rgb = np.array([[255, 0, 0], [9, 9, 9], [0, 255, 0], [255, 255, 255], [0, 0, 255]], np.uint8)
    image = pictures.PlanView.around(xyz, xyz, np.eye(3)).draw(xyz, rgb)
    red, green, blue = (np.argwhere((image == colour).all(axis=2))[0] for colour in rgb[::2])
    assert red[0] == green[0] > blue[0] and red[1] == blue[1] < green[1]

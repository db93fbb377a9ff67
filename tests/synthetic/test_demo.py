import re
import subprocess
import sys

import cv2
import plyfile
import pytest


def demo(out, *options):
    return subprocess.run([sys.executable, "-m", "distmvs", "demo", out, *options], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("options", "least_f1"),
    [
        (["--max-size=200", "--model=photometric", "--set=runtime.in_process=true"], 60),
        pytest.param([], 88, marks=pytest.mark.long),
    ],
)
def test_the_demo_scores_itself_and_leaves_a_cloud_and_a_picture(tmp_path, options, least_f1):
    done = demo(tmp_path, *options)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"F1 +([\d.]+)", done.stdout)[1]) > least_f1
    assert f"{plyfile.PlyData.read(tmp_path / 'demo.ply')['vertex'].count:,}" in done.stdout
    assert cv2.imread(str(tmp_path / "demo.jpg")).std() > 20


def test_the_demo_keeps_out_of_other_peoples_folders(tmp_path):
    (tmp_path / "demo.ply").write_text("mine")
    assert demo(tmp_path).returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

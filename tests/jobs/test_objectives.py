"""The parts of a search that need no Ray."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial import KDTree

from distmvs.cache import ByteCache
from distmvs.config import Config
from distmvs.config.jobs import parse_job
from distmvs.config.loading import load_settings
from distmvs.config.stages import FusionConfig
from distmvs.errors import DistmvsError, InputError
from distmvs.evaluation.evaluating import evaluate
from distmvs.kernels.device import CpuDevice
from distmvs.location import Location
from distmvs.planning.task import ViewTask
from distmvs.runtime.tune.reconstruction import Reconstruction
from distmvs.store.arrow import as_numpy
from distmvs.tuning.fusing import Maps
from distmvs.tuning.ledger import Ledger, Trial
from distmvs.tuning.sample import choose_views
from distmvs.tuning.space import Interval
from distmvs.tuning.standings import Standings

SETTINGS = {"model": "photometric", "runtime.in_process": True, "runtime.cpus_per_actor": 1}


@pytest.fixture(scope="module")
def prepared(tiny_town, tmp_path_factory):
    work = Location.of(tmp_path_factory.mktemp("work"))

    def prepare(**values):
        usual = {"scene": str(tiny_town), "out": "unused", "settings": SETTINGS, "space": {"fusion.min_views": [2]}}
        subject = Reconstruction(parse_job(usual | values))
        subject.prepare(work)
        return subject

    return prepare


def final(subject, changes):
    return list(subject.trial(1, changes))[-1]


def test_a_range_takes_its_settings_type():
    space = {"fusion": {"min_views": {"low": 2, "high": 4}, "min_confidence": {"low": 0, "high": 1}}}
    dimensions = Reconstruction(parse_job({"scene": "scene", "out": "out", "space": space})).space.dimensions
    assert dimensions == {
        "fusion.min_views": Interval(2, 4, log=False, whole=True),
        "fusion.min_confidence": Interval(0, 1, log=False, whole=False),
    }


def test_a_round_fuses_the_runs_own_points(prepared):
    (sample,) = prepared().samples
    maps, table = Maps(sample.reference, sample.blocks, ByteCache(1 << 28)), sample.reference.points()
    whole = np.stack([as_numpy(table[axis]) for axis in "xyz"], 1)
    cloud = maps.fused(FusionConfig(), 1, CpuDevice(), (), np.empty((0, 3)))
    reach = sample.blocks.tolerance / 50  # stored points are rounded
    assert KDTree(whole).query(cloud)[0].max() < reach
    assert KDTree(cloud).query(whole[sample.blocks.is_inside(whole, 1)])[0].max() < reach
    assert len(cloud) < len(whole) / 2


def test_the_sampled_f1_is_that_of_evaluate(prepared, tiny_town):
    subject = prepared(truth=str(tiny_town))
    whole = evaluate(subject.samples[0].reference.location, tiny_town)
    assert final(subject, {})["quality"] == pytest.approx(whole["f1"], abs=2)


def test_no_empty_noisy_or_thick_cloud_wins_without_truth(prepared):
    (sample,) = prepared().samples
    maps, judge = Maps(sample.reference, sample.blocks, ByteCache(1 << 28)), sample.judges[0]
    cloud = maps.fused(FusionConfig(), 0, CpuDevice(), judge.withheld, judge.spots)
    assert len(judge.spots) and len(judge.withheld)
    rng, step = np.random.default_rng(0), np.array([0, 0, sample.blocks.tolerance])
    spoilt = {
        "empty": cloud[:0],
        "sparse": cloud[::50],
        "noisy": cloud + rng.normal(0, 1.5 * sample.blocks.tolerance, cloud.shape),
        "thick": np.concatenate([cloud + layer * step for layer in range(-2, 3)]),
        "thick below": np.concatenate([cloud - layer * step for layer in range(4)]),
        "strewn": np.r_[cloud, cloud + rng.uniform(0, 30, (len(cloud), 1)) * step],
    }
    scores = {name: judge.score(points, maps).f1 for name, points in spoilt.items()}
    assert max(scores.values()) < judge.score(cloud, maps).f1 - 5, scores
    assert scores["empty"] == 0


def test_only_new_depth_settings_compute_depth(prepared):
    subject = prepared(space={"max_size": [80, 160]})
    store = subject.samples[0].store
    before = (store / "tiles").listing()
    usual, strict = final(subject, {}), final(subject, {"fusion.min_views": 4, "plan.neighbours": 4})
    assert (store / "tiles").listing() == before
    assert strict["recall"] < usual["recall"] and strict["seconds"] == usual["seconds"] > 0
    assert final(subject, {"max_size": 80})["quality"] < usual["quality"]
    assert len((store / "tiles").listing()) == 2 * len(before)


def test_a_sample_is_made_of_patches_of_neighbours():
    task = ViewTask("", (), (), None, "", "")
    strip = [replace(task, name=str(n), neighbours=(str(max(n - 1, 0)), str(min(n + 1, 999)))) for n in range(1000)]
    chosen = np.array(sorted(map(int, choose_views(strip, 36))))
    assert len(chosen) == 36 and (np.diff(chosen) > 100).sum() == 2 and (np.diff(chosen) == 1).sum() == 33


def test_a_sample_leaves_the_other_views_alone(prepared):
    subject = prepared(sample_views=4)
    assert len(subject.samples[0].reference.views) == 4
    assert final(subject, {})["quality"] > 30


def trial(number, quality, seconds, rounds=2):
    rows = [{"score": quality + done, "quality": quality + done, "seconds": seconds} for done in range(rounds)]
    return Trial(number, {"max_size": 100 * number}, rows, "finished" if rounds == 2 else "stopped")


def test_standings_name_the_best_trade_offs(tmp_path):
    out = Location.of(tmp_path)
    trials = [trial(1, 80, 10), trial(2, 70, 12), trial(3, 60, 2, rounds=1), Trial(4, {"model": "<b>"}, error="broke")]
    standings = Standings.of(out, trials)
    standings.publish(out, {"fusion": {"min_views": 3}}, "F1")
    assert [entry.number for entry in standings.front()] == [3, 1]
    assert standings.figures[3]["quality"] == 61
    assert load_settings(Config, str(tmp_path / "best.yaml")) == Config(max_size=100, fusion={"min_views": 3})
    assert load_settings(Config, str(tmp_path / "front/trial-0003.yaml")).max_size == 300
    assert len(ElementTree.parse(tmp_path / "tradeoffs.svg").findall(".//{*}circle")) == 3
    with pytest.raises(DistmvsError, match=r"no trial has finished \(the first: broke\)"):
        Standings.of(out, trials[3:])


def test_a_folder_serves_one_search(tmp_path):
    out = Location.of(tmp_path / "search")
    Ledger(out).require_same(space="mistaken")
    ledger = Ledger(out)
    ledger.require_same(space="one")
    ledger.add(trial(1, 80, 10))
    assert Ledger(out).trials == [trial(1, 80, 10)]
    with pytest.raises(InputError, match="differs in its space"):
        Ledger(out).require_same(space="other")
    with pytest.raises(InputError, match="not a search's"):
        Ledger(Location.of(tmp_path))

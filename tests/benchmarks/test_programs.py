"""Every benchmark, at a tiny size."""

import os
import re
from importlib import import_module

import pytest
from click.testing import CliRunner

import benchmarks
from tests.support.programs import runnable_modules

TINY = "--seeds 1 --rounds 200"
# The arguments, and a line that must come out.
RUNS = {
    "benchmarks.streams": (TINY, r"on 1[0-2] of 12 streams: geometric mean \d\.\d+"),
    "benchmarks.worlds": (f"banners shop news regions mushroom {TINY}", r"on [45] of 10 worlds: \d\.\d+"),
    "benchmarks.announcements": (TINY, r"news-reversal +0/1 +0/0 +0 +0"),
    "benchmarks.cases": (TINY, r"\d of 9 reach their target"),
    "benchmarks.peers": ("paper shop --seeds 1 --rounds 90", r"shop +boosted-trees +\d+\.\d"),
    "benchmarks.features": ("--seeds 1 --rounds 40", r"slates, 3 of 6: true order +[01]\.000"),
    "benchmarks.sharing": ("--seeds 1 --rounds 20", r"new-group +\d\.\d+ +\d\.\d+"),
    "benchmarks.delays": ("--seeds 1 --rounds 100", r"Geometric mean of the ratios: \d\.\d+"),
    "benchmarks.recovery": ("--seeds 1 --rounds 600", r"late: [01] of 1 runs are stuck"),
    "benchmarks.detection": ("--seeds 1", r"5 ids +named +100%"),
    "benchmarks.levels": ("jump --seeds 1 --rounds 100", r"dense +measured +jump +0/1"),
    "benchmarks.demo": ("--seeds 1 --seasons 0", r"Returning tastes recognised: 0 of 0"),
    "benchmarks.coverage": ("--runs 1", r"5% to 7%, 1 runs of 100,000: better in 1"),
}


def run(module, arguments, status=0, **options):
    result = CliRunner().invoke(import_module(module).main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


def test_no_program_is_left_untested():
    assert runnable_modules(benchmarks) == RUNS.keys()


@pytest.mark.parametrize("module", RUNS)
def test_it_runs(module):
    arguments, expected = RUNS[module]
    assert re.search(expected, run(module, arguments))


@pytest.mark.parametrize(("module", "name"), [("streams", "lastfm"), ("worlds", "movies"), ("peers", "electricity")])
def test_what_lacks_its_data_is_left_out_by_name(module, name):
    output = run(f"benchmarks.{module}", name, env={"DENBAND_TEST_DATA": None})
    assert f"{name} is left out. It needs " in output
    assert "mean" not in output


def test_a_running_service_can_be_scored_and_is_left_as_it_was(replica, http):
    output = run("benchmarks.features", "--only devices --seeds 1 --rounds 300" + 2 * f" --url {replica.url}")
    assert float(re.search(r"right arm +(\S+)", output)[1]) > 0.5
    assert "benchmark" not in http.get("/placements").text


def test_a_missed_target_fails_the_check():
    assert "below target: three-together" in run("benchmarks.cases", "three-together --check --rounds 8", status=1)


@pytest.mark.skipif("DENBAND_TEST_DATA" not in os.environ, reason="DENBAND_TEST_DATA does not name a folder with uci/")
def test_a_recorded_score_is_recomputed():
    regret, recorded = re.search(r"linucb +(\S+) +(\S+)", run("benchmarks.peers", "mushroom --peer linucb")).groups()
    assert regret == recorded

"""Every load test, at a tiny size. Limits on speed and memory are lifted, since such a run cannot judge them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import loadtest
from loadtest import soak
from loadtest.chaos.audit import mislearned_rates
from tests.support.programs import program, runnable_modules

# The arguments, and a line that must come out.
RUNS = {
    "loadtest": (
        "named --candidates 50 --runs 1 --seconds 1 --plot {folder}/plot.png",
        r"50 × 9 named +│ VW +│ [\d,]+",
    ),
    "loadtest.timings": ("small --runs 1", r"restore to SQLite [| ]+\d"),
    "loadtest.in_process": ("--runs 1 --rounds 20", r"Recommender, 10 named +\d"),
    "loadtest.rules": ("--runs 1", r"10,000 +100 +tied +[\d,]+ +[\d,]+"),
    "loadtest.windows": ("--runs 1 --decisions 20 --rate 1000", r"a day for orders +0 +\d+ +0 +\d+"),
    "loadtest.start": ("--runs 1 --later-only", r"A later start +\d+\.\d"),
    "loadtest.replay": ("--runs 1 --decisions 10 --format lists", r"10 +\d+\.\d +\d+"),
    "loadtest.retraction": ("--good 1000 --wrong 1000 --no-kill", r"retracted: 1000\n(?s:.*)equals its twin: True"),
    "loadtest.stalls": (
        "--store sqlite --runs 1 --scale 0.001 --seconds 0 --limit 10000",
        r"DELETE /placements/many .* 100\.0%",
    ),
    "loadtest.scaling": (
        "--store redis --runs 1 --logged 20 --groups 5 --pairs 60 --limit 100",
        r"pair in a new group +[\d,]+ +[\d,]+",
    ),
    "loadtest.status_page": ("--store sqlite --runs 1 --groups 2 --items 20 --limit 100", r"a search +\d+\.\d\d"),
    "loadtest.soak": (
        "--minutes 0.02 --scale 0.002 --limit inf --samples {folder}/soak.csv",
        r"(?s)Redis after .* scorer \d.*Keys with no expiry that the deleted placement left: 0",
    ),
}


def run(module, arguments):
    command = [sys.executable, "-m", module, *arguments.split()]
    result = subprocess.run(command, cwd=Path(loadtest.__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_no_program_is_left_untested():
    assert runnable_modules(loadtest) == {*RUNS, "loadtest.faults"}


@pytest.mark.parametrize("module", RUNS)
def test_it_runs(module, tmp_path):
    if module == "loadtest":
        program("wrk")
    if module == "loadtest.status_page":
        program("chromium")
    arguments, expected = RUNS[module]
    assert re.search(expected, run(module, arguments.format(folder=tmp_path)))


@pytest.mark.parametrize(
    ("store", "faults"),
    [
        ("redis", ["kill_redis", "pause_replica"]),
        ("sqlite", ["kill_service", "fill_disk"]),
        ("sentinel", ["planned_failover"]),
    ],
)
def test_nothing_is_lost_or_mislearned_through_faults(store, faults):
    chosen = " ".join(f"--fault {fault}" for fault in faults)
    # So short a run has few zeros, and a few false ones are a large share of them.
    limits = "--least-share 0 --most-false 0.05"
    output = run("loadtest.faults", f"--store {store} {chosen} --seconds 0 --calm 3 --rate 50 {limits}")
    result = json.loads(output)
    clicks = result["only clicks"]
    assert min(result["every outcome"]["accepted"], clicks["accepted"], result["events"]["accepted"]) >= 100
    # So short a run may end while an arm is being explored, so all its pages are judged rather than the last.
    # The best arm's click rate is 0.6, and a random arm's is 0.27.
    assert clicks["accepted"] / clicks["learned"] > 0.45


@pytest.mark.parametrize(("silences", "wrong"), [(360, 0), (30, 1)])
def test_the_audit_sees_an_arm_whose_true_silences_were_dropped(silences, wrong):
    rows = [{"group": "all", "logged": {"arm": "poor"}, "reward": reward} for reward in [1] * 40 + [0] * silences]
    assert len(mislearned_rates(rows, {"poor": 0.1})) == wrong


@pytest.mark.parametrize("growth", [0, 15])
def test_the_soaks_trend_sees_through_caches_that_fill_and_empty(growth):
    minutes = np.linspace(0, 60, soak.SAMPLES)
    filling, emptying = 20 * minutes.clip(max=18), 96 * (minutes / 1.3 % 1 > 0.5)
    _, found = soak.trend(minutes, filling + emptying + growth * minutes / 60)
    assert found == pytest.approx(growth, abs=1)

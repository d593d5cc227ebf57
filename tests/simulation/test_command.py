import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from denband.cli import main
from denband.policies.registry import POLICY_NAMES
from denband.simulation.experiments import paper, peers
from denband.simulation.lab import SHIPPED_TUNING, read_tuning
from denband.simulation.registry import ALGORITHMS


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(line):
    return CliRunner().invoke(main, ["simulate", *line.split()], catch_exceptions=False)


def results(line):
    return json.loads(simulate(f"{line} --json").stdout)


def test_the_papers_ordering_is_reproduced(tmp_path):
    regret = {name: each["mean"] for name, each in results("paper --seeds 5")["regret"].items()}
    assert regret["denband-lcb"] <= 25
    assert regret["dlinucb"] < regret["linucb"] < min(regret["wmducb1"], regret["meta-bandit"])
    assert min((name for name in regret if "oracle" not in name), key=regret.get) == "denband-auto"
    assert not list(tmp_path.iterdir())


def test_figure_3_finds_each_change_soon_after_it_happens(tmp_path):
    data = results("figure3 --policy denband-lcb --plots out")
    assert all(any(0 < found - change < 20 for found in data["detected"]) for change in data["changes"])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["figure3a.png", "figure3b.png"]


@pytest.mark.parametrize(("name", "columns"), [("table1", 6), ("table2", 8)])
def test_each_column_of_a_table_is_a_different_experiment(name, columns):
    settings = results(f"{name} --seeds 1 --policy denband-avg --plots out")["settings"]
    assert len(settings) == columns
    assert len({each["regret"]["denband-avg"]["mean"] for each in settings.values()}) >= columns - 2


def test_peers_runs_every_setting():
    assert list(results("peers --seeds 1 --policy random")["settings"]) == list(peers.SETTINGS)


def test_smooth_gives_a_slope_for_each_policy():
    slopes = results("smooth --horizon 16384 --seeds 2 --plots out")["slopes"]
    assert {"budgeted-beta1", "budgeted-beta2", "rexp3", "denband-auto"} < set(slopes)
    assert all(0.5 < slope < 1.3 for slope in slopes.values())


def test_a_custom_setting_prints_a_table_and_saves_a_plot(tmp_path):
    output = simulate("custom --change drift --rounds 200 --arms 6 --click-rate 0.2 --delay 3 --seeds 1").stdout
    assert all(name in output for name in (*POLICY_NAMES, "click_rate=0.2"))
    assert (tmp_path / "denband-plots/custom.png").read_bytes().startswith(b"\x89PNG")


def test_a_tuning_file_is_obeyed_and_written_back(tmp_path):
    tuning = {str(paper.DEFAULT): {"oracle-restart": {"alpha": 7.0, "ridge": 1.0}}}
    (tmp_path / "mine.json").write_text(json.dumps(tuning))
    data = results("paper --seeds 1 --policy oracle-restart --tuning mine.json")
    assert data["parameters"] == tuning[str(paper.DEFAULT)]
    assert read_tuning(tmp_path / "mine.json") == tuning


def test_the_shipped_tuning_covers_the_experiments_and_lies_on_the_grids():
    tuning = read_tuning(SHIPPED_TUNING)
    assert set(tuning[str(paper.DEFAULT)]) == set(paper.EVERYONE) - {"denband-auto"}
    assert {str(setting) for setting in peers.SETTINGS.values()} < set(tuning)
    for name, parameters in (entry for setting in tuning.values() for entry in setting.items()):
        assert all(parameters[key] in values for key, values in ALGORITHMS[name].grid.items())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("paper --policy nobody", "'nobody' is not one of"),
        ("smooth --policy linucb", "'linucb' is not one of"),
        ("custom --arms 3 --offered 5", "cannot offer 5"),
        ("custom --noise nan", "finite"),
        ("custom --rounds 1000000000", "more than"),
        ("custom --change partial --features 2", "at least 4"),
        ("lastfm --data nowhere", "grouplens"),
    ],
)
def test_bad_input_is_explained(line, message):
    result = simulate(line)
    assert result.exit_code
    assert message in result.stderr


def test_help_points_to_replay_and_needs_no_numpy():
    assert "denband replay" in " ".join(simulate("--help").stdout.split())
    code = "import sys, denband.cli.simulate; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

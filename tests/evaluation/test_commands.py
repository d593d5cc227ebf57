import json

import pytest
from click.testing import CliRunner

from benchmarks.environments.logs import linear_rows, write_lines
from denband.cli import main


def denband(*arguments, **settings):
    return CliRunner(**settings).invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def log(tmp_path):
    return write_lines(tmp_path / "log.jsonl", linear_rows(100, arms=3, width=2))


def test_replay_compares_policies_and_their_parameters(log):
    labels = ["linucb", "denband-lcb:window=50,noise=0.2"]
    result = json.loads(denband("replay", log, "--policy", labels[0], "--policy", labels[1], "--json").stdout)
    assert (result["decisions"], list(result["policies"])) == (100, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "nonsense"], "is not one of denband-auto"),
        (["--policy", "linucb:nonsense=1"], "nonsense"),
        (["--policy", "linucb:width=1"], "width"),
        (["--policy", "linucb:ridge=x"], "not a valid float"),
        (["--column", "arm"], "ROLE=COLUMN"),
        (["--column", "colour=arm"], "'colour' is not"),
        (["--missing-reward", "nan"], "must be within"),
        (["--html", "no/such/folder/report.html"], "there is no folder"),
    ],
)
def test_a_bad_option_is_explained(log, options, message):
    result = denband("replay", log, *options)
    assert result.exit_code
    assert message in result.stderr


def test_names_cannot_act_on_the_terminal(tmp_path):
    rows = [{"arm": "a", "reward": 1, "group": group} for group in ("[/bold]", "\x1b[2J", "東京")]
    output = denband("replay", write_lines(tmp_path / "log", rows), "--policy", "linucb", charset="ascii").stdout
    for shown in ("[/bold]", r"\x1b[2J", r"\u6771"):
        assert shown in output


def test_a_bad_row_stops_a_warm_start_before_it_sends_anything(log, replica, http, placement):
    with log.open("a") as file:
        file.write('{"arm": "a", "reward": "much"}')
    result = denband("replay", log, "--warm-start", placement, "--url", replica.url)
    assert "line 101, column reward" in result.stderr
    assert http.get("/groups/default", params={"placement": placement}).status_code == 404


def test_a_warm_start_that_is_run_twice_is_learned_once(tmp_path, replica, http, placement):
    # Its first two batches are equal.
    log = tmp_path / "equal.csv"
    log.write_text("arm,reward\n" + "a,1\n" * 5_100)
    notes = [denband("replay", log, "--warm-start", placement, "--url", replica.url).stdout for _ in range(2)]
    assert "Taught 5,100" in notes[0]
    assert "already been taught 5,100" in notes[1]
    assert http.get("/groups/default", params={"placement": placement}).json()["decisions"] == 5_100


def test_report_prints_what_the_service_answers(replica, http, placement):
    request = {"placement": placement, "candidates": ["a", "b"], "logged": {"arm": "a"}}
    decision = http.post("/recommend", json=request).json()["decision_id"]
    http.post("/feedback?wait=true", json={"decision_id": decision, "reward": 1})
    printed = json.loads(denband("report", placement, "--url", replica.url, "--json").stdout)
    assert printed == http.get(f"/placements/{placement}/report").json()
    assert (printed["decisions"], printed["lift"]) == (1, None)
    assert f"{placement}: unsupported. The existing" in denband("report", placement, "--url", replica.url).stdout

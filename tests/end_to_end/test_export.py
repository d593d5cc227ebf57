import json
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from click.testing import CliRunner

from denband import AsyncClient, Bandit, Client, InvalidInputError
from denband.cli import main
from denband.errors import UnavailableError
from tests.support.shop import Shop


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_service_is_the_bandit_that_learned_its_export(http, replica, placement):
    shop, rng = Shop(http, placement), np.random.default_rng(0)
    pool = rng.integers(-8, 9, (6, 4)) / 8
    candidates = [{"id": arm, "features": row} for arm, row in enumerate(pool.tolist())]
    for _ in range(300):
        decision = shop.recommend(candidates, user="a-secret-user")
        shop.reward(decision, pool[int(decision["arm"]), 0] + rng.normal(0, 0.1), wait=True)

    exported = run("export", "--url", replica.url, "--placement", placement)
    assert "a-secret-user" not in exported
    rows = [json.loads(line) for line in exported.splitlines()]
    assert (len(rows), rows[-1]["decision_id"], rows[-1]["partial"]) == (300, decision["decision_id"], True)
    bandit = Bandit(seed=0)
    for row in rows:
        bandit.learn(np.array(row["candidates"][0]["features"]), row["reward"])
    served = {int(ranked["id"]): ranked["mean"] for ranked in shop.recommend(candidates)["ranking"]}
    assert [served[arm] for arm in range(6)] == pytest.approx(bandit.policy.score(pool)[0], abs=1e-5)


def test_replay_reads_an_export_with_every_candidate(http, replica, placement, tmp_path):
    shop, file = Shop(http, placement), tmp_path / "export.jsonl"
    shop.configure(keep_candidates=True, epsilon=1)
    for _ in range(40):
        slate = shop.recommend(["a", {"id": "b", "features": {"tags": ["new"]}}, "c"], count=2, context={"hour": 3})
        for arm in slate["arms"]:
            shop.reward(slate, arm == "b", wait=True, arm=arm)
    assert json.loads(run("export", file, "--url", replica.url, "--placement", placement, "--json")) == {
        "decisions": 40
    }
    assert len(json.loads(file.read_text().splitlines()[0])["candidates"]) == 3
    assert json.loads(run("replay", file, "--json"))["decisions"] == 40
    assert run("export", "--url", replica.url, "--placement", placement, "--since", "2999-01-01T00:00Z") == ""
    for command in ("export", "report"):
        misspelt = CliRunner().invoke(main, [command, "--url", replica.url, "--placement", "hoem"])
        assert (misspelt.exit_code, "no placement 'hoem'" in misspelt.output) == (1, True)


async def test_exports_before_and_from_one_moment_share_out_the_log(http, replica, placement):
    shop, ids, moments = Shop(http, placement), [], []
    for _ in range(3):
        moments.append(datetime.now(UTC))
        ids.append(shop.recommend()["decision_id"])
        shop.reward(ids[-1], 1, wait=True)

    def exported(*options):
        lines = run("export", "--url", replica.url, "--placement", placement, *options).splitlines()
        return [json.loads(line)["decision_id"] for line in lines]

    without_zone = moments[1].replace(tzinfo=None).isoformat(" ")
    assert (exported("--until", without_zone), exported("--since", without_zone)) == (ids[:1], ids[1:])
    assert (exported("--since", "2 hours ago", "--until", "now"), exported("--until", "1d")) == (ids, [])
    async with AsyncClient(replica.url) as client:
        lines = [each async for each in client.export(placement, since=moments[1], until=moments[2])]
        assert json.loads(b"".join(lines))["decision_id"] == ids[1]
        with pytest.raises(InvalidInputError, match="until: must not be earlier"):
            await anext(client.export(placement, since=moments[2], until=moments[1]))
    assert "is not a time such as" in CliRunner().invoke(main, ["export", "--until", "5ms"]).output


def test_an_export_that_fails_leaves_the_earlier_file_as_it_was(tmp_path, monkeypatch):
    def cut_short(*_, **__):
        yield b"{}\n"
        raise UnavailableError("the service did not answer")

    file = tmp_path / "log.jsonl"
    file.write_text("earlier\n")
    file.chmod(0o640)
    monkeypatch.setattr(Client, "export", cut_short)
    assert CliRunner().invoke(main, ["export", str(file)]).exit_code == 1
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "earlier\n")
    monkeypatch.setattr(Client, "export", lambda *_, **__: [b"{}\n"])
    assert CliRunner().invoke(main, ["export", str(file)]).exit_code == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("{}\n", 0o640)


def test_an_export_from_an_overloaded_service_may_be_tried_again():
    overloaded = httpx.MockTransport(lambda _: httpx.Response(503))
    with Client(transport=overloaded) as client, pytest.raises(UnavailableError):
        list(client.export())


def test_the_log_is_cut_to_its_retention_and_learning_goes_on(http, replica, placement):
    shop = Shop(http, placement)
    shop.configure(retention_megabytes=0.05)
    past = [{"candidates": [{"id": "a", "features": [turn]}], "rewards": [1]} for turn in range(10_000)]
    http.post(f"/placements/{placement}/history", json={"decisions": past}).raise_for_status()
    assert shop.settled()["learned"] == 10_000
    kept = run("export", "--url", replica.url, "--placement", placement).splitlines()
    assert 0 < len(kept) < 2_000
    assert json.loads(kept[-1])["candidates"][0]["features"] == [9_999]

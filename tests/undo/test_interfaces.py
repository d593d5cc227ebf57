"""The route, the clients and the command."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from denband import AsyncClient, Client, InvalidInputError
from denband.api.access import role_for
from denband.api.routes.retractions import router
from denband.cli import main
from denband.errors import NotFoundError, OutOfReachError


def teach(client, placement, arm, count=5, **fields):
    pages = [client.recommend([arm], placement=placement, **fields) for _ in range(count)]
    client.feedback_many([{"decision_id": page.decision_id, "reward": 1} for page in pages], wait=True)
    return [page.decision_id for page in pages]


@pytest.fixture
def client(replica):
    with Client(replica.url, timeout=30) as opened:
        yield opened


def test_a_plain_call_has_done_its_work_when_it_answers(http, client, placement):
    teach(client, placement, "boots")
    before, since = client.group(placement=placement), datetime.now(UTC)
    teach(client, placement, "cap")
    response = http.post(f"/placements/{placement}/retract", json={"since": since.isoformat()})
    assert (response.status_code, response.json()["status"], response.json()["decisions"]) == (200, "done", 5)
    assert client.group(placement=placement) == before
    assert b"".join(client.export(placement)).count(b"\n") == 5
    assert client.retraction(placement, response.json()["id"]) == response.json()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, 422, "at least one of"),
        ({"dry_run": True}, 422, "at least one of"),
        ({"arms": []}, 422, "arms: expected `array` of length >= 1"),
        ({"groups": [], "arms": ["boots"]}, 422, "groups: expected `array` of length >= 1"),
        ({"arm": "boots"}, 422, "arm: is an unknown field"),
        ({"since": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"}, 422, "until: must be later"),
        ({"since": "2027-01-02T00:00:00"}, 422, "since: needs a time zone"),
        ({"until": "yesterday"}, 422, "until: invalid RFC3339"),
        ({"groups": ["default", "dfault"]}, 404, "no group 'dfault'"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(http, client, placement, body, status, words):
    teach(client, placement, "boots", 1)
    response = http.post(f"/placements/{placement}/retract", json=body)
    assert response.status_code == status and words in response.json()["detail"]
    assert client.group(placement=placement)["learned"] == 1


def test_both_routes_are_the_admins():
    assert [role_for(*route.methods, route.path) for route in router.routes] == ["admin", "admin"]


async def test_the_clients_raise_what_went_wrong(replica, client, placement):
    client.configure(placement, retention_megabytes=0.01)
    for _ in range(3):
        ids = teach(client, placement, "boots", 10, context={"text": "x" * 2_000})
    async with AsyncClient(replica.url) as awaited:
        with pytest.raises(OutOfReachError, match=r"reaches back only to .*Nothing has changed"):
            await awaited.retract(placement, arms=["boots"])
        assert (await awaited.retract(placement, arms=["boots"], dry_run=True))["status"] == "refused"
        assert (await awaited.retract(placement, decision_ids=ids[-1:], partial=True))["decisions"] == 1
        with pytest.raises(InvalidInputError, match="needs a time zone"):
            await awaited.retract(placement, since=datetime(2027, 1, 1))
        for call in (awaited.retract(f"{placement}x", arms=["a"]), awaited.retraction(placement, "no such id")):
            with pytest.raises(NotFoundError):
                await call


def test_the_command_counts_and_then_retracts(replica, client, placement):
    def run(*options, **how):
        return CliRunner().invoke(main, ["retract", placement, "--url", replica.url, *options], **how)

    ids = teach(client, placement, "boots") + teach(client, placement, "cap")
    assert "Would retract 5 decision(s) made from 2" in run("--since", "2h", "--arm", "cap", "--dry-run").output
    assert client.group(placement=placement)["learned"] == 10
    assert json.loads(run("--arm", "cap", "--json").stdout)["decisions"] == 5
    erased = run("--ids-from", "-", input=f"{ids[0]}\n\n{ids[-1]}\n")
    assert "Retracted 1 decision(s)" in erased.output and ids[-1] in erased.output
    assert client.group(placement=placement)["learned"] == 4
    for options, code in {(): 2, ("--since", "teatime"): 2, ("--ids-from", "-"): 2, ("--group", "none"): 1}.items():
        assert run(*options).exit_code == code
    assert "give one of them" in run("--placement", "another", "--arm", "boots").output

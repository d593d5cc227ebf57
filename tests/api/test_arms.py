"""Who wins, for whom and why; and finding groups and changes."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from denband import Recommender
from denband.client import AsyncClient, Client
from denband.errors import InvalidInputError, NotFoundError
from denband.policies.registry import POLICY_NAMES
from denband.serving.admin.totals import GROUPS_AT_ONCE
from loadtest.servers.processes import eventually
from tests.monitoring.tools import scrape
from tests.support.history import seasons, teach
from tests.support.shop import Shop

BRANDS = {"boots": "alpine", "coat": "alpine", "cap": "metro", "scarf": "metro"}


@pytest.fixture
def client(replica):
    with Client(replica.url, timeout=30) as opened:
        yield opened


def visits(count, group="default"):
    """Phones like metro and desktops alpine. The browser goes with the device, but does not matter."""
    rng = Random(group)
    for _ in range(count):
        arm, device = rng.choice(list(BRANDS)), rng.choice(["phone", "desktop"])
        likes = (BRANDS[arm] == "metro") == (device == "phone")
        browser = rng.choice(["safari"] * 3 + ["edge"] if device == "phone" else ["safari"] + ["edge"] * 3)
        yield {
            "group": group,
            "candidates": [{"id": arm, "features": {"brand": BRANDS[arm]}}],
            "context": {"device": device, "browser": browser, "user": f"user-{rng.random()}"},
            "rewards": [float(rng.random() < 0.1 + 0.4 * likes + 0.15 * (arm == "cap"))],
        }


def test_it_says_who_wins_for_whom_and_why(client, replica, placement):
    decisions = [*visits(1_500, "us"), *visits(500, "uk")]
    teach(client, placement, decisions)
    for group in ("us", None):
        found = client.arms(placement, group)
        caps = [d["rewards"][0] for d in decisions if d["candidates"][0]["id"] == "cap" and group in (None, d["group"])]
        arms = {arm["id"]: arm for arm in found["arms"]}
        assert (arms["cap"]["shown"], arms["cap"]["total_reward"]) == (len(caps), sum(caps))
        assert sum(arm["share"] for arm in arms.values()) == pytest.approx(1)
        assert sum(period["shown"] for period in found["timeline"]) == found["shown"]
        for arm, truth in (("cap", 0.45), ("boots", 0.3)):
            assert truth - 0.12 < arms[arm]["estimate"]["low"] < truth + 0.03
            assert truth - 0.03 < arms[arm]["estimate"]["high"] < truth + 0.12
        (audiences,) = found["audiences"]
        best = {each["value"]: BRANDS[each["best"][0]["id"]] for each in audiences["values"]}
        assert (audiences["feature"], best) == ("device", {"phone": "metro", "desktop": "alpine"})
        said = " ".join(effect["description"] for effect in found["effects"][:2])
        assert "When device is phone, items whose brand is metro score" in said
        assert "When device is desktop, items whose brand is alpine score" in said
        assert "user-" not in json.dumps(found)

    command = [sys.executable, "-m", "denband", "report", placement, "--group", "us", "--url", replica.url]
    printed = subprocess.check_output(command, text=True)
    assert all(text in printed for text in ("The leading arms", "The best arms by device", "brand is metro"))
    leaders = eventually(lambda: scrape(replica).matching("leading_arm_ratio", placement=placement))
    assert {sample.labels["arm"] for sample in leaders} == set(BRANDS)


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_every_policy_gives_estimates_for_plain_lists(client, placement, policy):
    client.configure(placement, policy=policy)
    rng, lists = Random(0), {"a": [1, 0.3], "b": [0, 0.3], "c": [0.5, 0.3]}
    shown = rng.choices(list(lists), k=300)
    rewards = [2 + lists[arm][0] + rng.gauss(0, 0.1) for arm in shown]
    decisions = [
        {"candidates": [{"id": arm, "features": lists[arm]}], "rewards": [reward]}
        for arm, reward in zip(shown, rewards, strict=True)
    ]
    teach(client, placement, decisions)
    found = client.arms(placement)
    estimates = {arm["id"]: arm["estimate"]["value"] for arm in found["arms"]}
    assert estimates == pytest.approx({"a": 3, "b": 2, "c": 2.5}, abs=0.3)
    if policy == "budgeted-exploration":
        assert "ignores features" in found["notes"][0]
    else:
        assert found["effects"][0]["description"].startswith("Items whose features[0] is 1 score")
    assert client.group(placement=placement)["detects_changes"] == policy.startswith("denband")


def test_estimates_follow_the_events_present_weights_in_the_service_and_in_process(client, placement):
    for caller in (client, Recommender(seed=0)):
        caller.configure(placement, events={"click": {"weight": 1}, "like": {"weight": 1}})
        for arm in "ab" * 40:
            decision = caller.recommend([arm], placement=placement).decision_id
            caller.feedback(decision, arm == "a", event="click")
            caller.feedback(decision, arm == "b", event="like", wait=True)
        caller.configure(placement, events={"click": {"weight": 1}, "like": {"weight": 5}})
        found = {arm["id"]: (arm["shown"], arm["estimate"]["value"]) for arm in caller.arms(placement)["arms"]}
        assert found == {"a": (40, pytest.approx(1, abs=0.4)), "b": (40, pytest.approx(5, abs=0.4))}


def test_groups_with_lists_of_different_lengths_and_odd_contexts_are_answered(client, placement):
    contexts = [{"a": 1}, {"a": {"b": ["x", "y"]}}, {"a": [1, 2]}, {"a": "text"}, {"a": True}, None, {"a": ["x"]}]
    decisions = [
        {"group": str(length), "candidates": [{"id": f"{length}-{turn % 3}", "features": [turn % 3] * length}]}
        | {"context": contexts[turn % 7], "rewards": [turn % 2]}
        for length in (2, 3)
        for turn in range(70)
    ]
    teach(client, placement, decisions)
    found = client.arms(placement)
    assert sum(arm["estimate"] is not None for arm in found["arms"]) == 3
    assert "no estimate" in found["notes"][0]


def test_nothing_is_said_of_what_is_not_there(client, placement):
    assert (client.arms(placement)["arms"], client.changes(placement)) == ([], {"changes": []})
    assert client.overview(placement)["report"]["decisions"] == 0
    with pytest.raises(NotFoundError):
        client.arms(placement, "nobody")
    with pytest.raises(InvalidInputError, match="order"):
        client.groups(order="newest")


async def test_groups_are_found_by_part_of_a_name_and_changes_by_when_they_began(client, replica, placement):
    start, count = datetime.now(UTC) - timedelta(days=30), GROUPS_AT_ONCE + 20
    teach(client, placement, [{"group": f"shop-{n}", "candidates": ["a"], "rewards": [1]} for n in range(count)])
    teach(client, placement, seasons("Große Straße", "aba", start=start))
    between = datetime.now(UTC)
    teach(client, placement, seasons("small", "ab"))

    def names(**query):
        return [group["group"] for group in client.groups(placement, **query)["groups"]]

    assert names(q="SSE STR") == ["Große Straße"]
    assert client.groups(placement, q="OP-11", limit=2)["total"] == 11
    assert names(order="changed", limit=2) == ["small", "Große Straße"] == names(limit=2)[::-1]
    async with AsyncClient(replica.url) as other:
        changes = (await other.changes(placement))["changes"]
    assert [each["group"] for each in changes] == ["small", "Große Straße", "Große Straße"]
    assert {each["kind"] for each in changes} == {"change_point"}
    for change, minutes in zip(changes[1:], (600, 300), strict=True):
        assert abs(datetime.fromisoformat(change["began"]) - start - timedelta(minutes=minutes)) < timedelta(hours=1)
    assert client.changes(placement, since=between)["changes"] == changes[:1] == client.changes(limit=1)["changes"]
    # More groups than are added up on the spot.
    eventually(lambda: client.arms(placement)["shown"] == count + 1_500)


def test_the_overview_says_whether_pages_and_rewards_are_arriving(client, http, placement):
    shop = Shop(http, placement)
    decisions = [shop.recommend(logged={"arm": "a"}) for _ in range(3)]
    shop.reward(decisions[0], 1, wait=True)
    found = client.overview(placement)
    assert (found["groups"], found["learned"], found["mean_reward"], found["store"]) == (1, 1, 1, "ok")
    assert found["activity"].items() >= {"pages": 3, "recorded": 3, "rewards": 1, "late_rewards": 0}.items()
    assert found["report"]["verdict"] == client.report(placement)["verdict"] == "unsupported"


def test_what_is_retracted_leaves_the_standings(client, placement):
    teach(client, placement, [{"candidates": [arm], "rewards": [1]} for arm in "aab"])
    for retracted, left in (("a", [("b", 1)]), ("b", [])):
        client.retract(placement, arms=[retracted])
        assert [(arm["id"], arm["shown"]) for arm in client.arms(placement)["arms"]] == left

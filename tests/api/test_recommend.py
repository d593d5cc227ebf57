from collections import Counter
from urllib.parse import quote

import pytest
from scipy.stats import binomtest

from loadtest.servers.processes import eventually
from tests.support.shop import TWO

AWKWARD_NAMES = ["a/b", "x/report", "{0}", "}{", 'say "hi"\\', "日本語 ü", "50% ?#&", "line\nbreak", "<b>", "é" * 256]


def teach(shop, rounds=40, **fields):
    for turn in range(rounds):
        decision = shop.recommend(**fields)
        shop.reward(decision, (decision["arm"] == "b") + turn % 3 / 10, wait=True)


def test_the_answer_has_the_documented_form(shop):
    answer = shop.recommend([str(n) for n in range(30)])
    assert (answer["mode"], answer["recorded"], answer["probability"]) == ("live", True, pytest.approx(1 / 30))
    assert answer["arms"] == [answer["arm"]] == [answer["ranking"][0]["id"]]
    assert [set(ranked) for ranked in answer["ranking"]] == [{"id", "score", "mean"}] * 10


def test_groups_learn_apart(shop):
    teach(shop, group="taught")
    taught, other = shop.recommend(group="taught"), shop.recommend(group="other")
    assert (taught["arm"], taught["probability"], other["probability"]) == ("b", 1, 0.5)
    listed = shop.http.get("/groups", params={"placement": shop.placement}).json()
    assert [(group["group"], group["learned"]) for group in listed["groups"]] == [("taught", 40), ("other", 0)]


def test_a_slate_has_no_arm_twice_and_no_more_than_the_candidates(shop):
    answer = shop.recommend(list(range(15)), count=12)
    assert len(set(answer["arms"])) == len(answer["ranking"]) == 12
    assert sorted(shop.recommend(["a", "b"], count=5)["arms"]) == ["a", "b"]


def test_observed_frequencies_match_the_reported_probabilities(shop):
    teach(shop)
    shop.configure(epsilon=0.3)
    twins = [*TWO, {"id": "twin", "features": TWO[1]["features"]}]
    answers = [shop.recommend(twins) for _ in range(600)]
    reported = {answer["arm"]: answer["probability"] for answer in answers}
    assert reported == pytest.approx({"a": 0.1, "b": 0.45, "twin": 0.45})
    for arm, times in Counter(answer["arm"] for answer in answers).items():
        assert binomtest(times, len(answers), reported[arm]).pvalue > 1e-6


def test_registered_features_stand_in_for_ids_and_can_be_replaced_and_deleted(shop):
    items = f"/placements/{shop.placement}/items"
    teach(shop)
    shop.http.put(items, json={"items": [{"id": "x/1", "features": [0.1, 0.9]}, {"id": 2, "features": [0.7, 0.2]}]})
    inline = [ranked["score"] for ranked in shop.recommend()["ranking"]]
    assert [(each["id"], each["score"]) for each in shop.recommend(["x/1", 2])["ranking"]] == list(
        zip(["2", "x/1"], inline, strict=True)
    )
    shop.http.put(items, json={"items": [{"id": "x/1", "features": [0.9, 0.1]}]})
    assert shop.recommend(["x/1", 2])["arm"] == "x/1"
    assert shop.http.get(f"{items}/x%2F1").json()["features"] == [0.9, 0.1]
    assert [shop.http.delete(f"{items}/x%2F1").status_code for _ in range(2)] == [204, 404]
    assert shop.recommend(["x/1"])["ranking"][0]["mean"] == shop.recommend(["never seen"])["ranking"][0]["mean"]


def test_items_may_be_a_list_or_features_by_id(shop):
    items = f"/placements/{shop.placement}/items"
    for number, body in enumerate(({"a": [0]}, {"items": {"a": [1]}}, [{"id": "a", "features": [2]}])):
        assert shop.http.put(items, json=body).json() == {"stored": 1}
        assert shop.http.get(f"{items}/a").json()["features"] == [number]


def test_explain_names_experts_and_features(shop):
    teach(shop)
    best = shop.recommend(explain=True)["ranking"][0]
    explanation = best["explanation"]
    assert explanation["experts"]
    contributions = {each["feature"]: each["contribution"] for each in explanation["features"]}
    assert contributions["features[0]"] > 0
    assert sum(contributions.values()) == pytest.approx(best["mean"], abs=0.01)
    assert explanation["affected"] is False


def test_shadow_shows_the_logged_arm_and_rollout_is_sticky(shop):
    logged = {"arm": "a", "probability": 0.25}

    def live_users():
        answers = {user: shop.recommend(logged=logged, user=user) for user in range(100)}
        assert all(
            (each["arm"], each["probability"]) == ("a", 0.25) for each in answers.values() if each["mode"] == "shadow"
        )
        return {user for user, answer in answers.items() if answer["mode"] == "live"}

    assert not live_users()
    shop.configure(rollout=0.3)
    few = live_users()
    shop.configure(rollout=0.7)
    assert set() < few < live_users() < set(range(100))
    shop.configure(rollout=0)
    assert not live_users()


def test_any_text_names_a_group_or_a_placement(shop):
    for name in AWKWARD_NAMES:
        shop.reward(shop.recommend([name, "other"], group=name, placement=name), 1, wait=True)
        assert shop.group(quote(name, safe=""), placement=name)["group"] == name
        assert shop.http.patch(f"/placements/{quote(name, safe='')}", json={"epsilon": 0.5}).json()["epsilon"] == 0.5
    assert shop.group("a/b", placement="a/b")["learned"] == 1
    assert set(AWKWARD_NAMES) <= set(shop.http.get("/placements").json())


def test_a_new_policy_starts_from_the_log_and_the_old_one_can_come_back(shop):
    teach(shop, 300)
    before = shop.recommend(deferred=True)["ranking"]
    for policy in ("denband-lcb", "budgeted-exploration", "denband-auto"):
        shop.configure(policy=policy)
        eventually(lambda: shop.group()["policy"] == policy)  # noqa: B023
        ranking = shop.recommend(deferred=True)["ranking"]
        assert (ranking == before) == (policy == "denband-auto")
        assert {ranked["id"]: ranked["mean"] for ranked in ranking}["b"] > 0.5
    assert shop.group()["learned"] == 300


def test_history_warm_starts_a_group_and_is_all_or_nothing(shop):
    path = f"/placements/{shop.placement}/history"
    past = [{"candidates": [TWO[turn % 2]], "rewards": [turn % 2 + turn % 7 / 50]} for turn in range(300)]
    refused = shop.http.post(path, json={"decisions": [*past, {"candidates": ["a"], "rewards": []}]})
    assert refused.json()["field"] == "decisions[300].rewards"
    assert shop.http.post(path, json={"decisions": past}).json() == {"stored": 300}
    assert shop.settled()["learned"] == 300
    eventually(lambda: shop.recommend()["probability"] == 1)
    assert shop.recommend()["arm"] == "b"

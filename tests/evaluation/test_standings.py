"""The standings of arms, through `Recommender`, for any features and rewards."""

import json
from random import Random

import pytest

from denband import Recommender
from denband.evaluation.arms.variation import varying_features

NAMES = ("a", "b", "group", "")


def any_value(rng, depth=0):
    """One name may hold a number in one object, and a list or an object in the next."""
    values = [
        None,
        True,
        0,
        1,
        rng.gauss(0, 1e6),
        rng.choice(["x", "y z", "東" * 99]),
        [rng.random(), 2],
        ["x", "y"],
        [],
    ]
    return any_object(rng, depth + 1) if depth < 2 and rng.random() < 0.2 else rng.choice(values)


def any_object(rng, depth=0):
    return {name: any_value(rng, depth) for name in NAMES if rng.random() < 0.7}


@pytest.mark.parametrize("seed", range(12))
def test_any_traffic_gives_finite_ordered_standings(seed):
    rng, recommender = Random(seed), Recommender(seed=seed)
    scale, shift = rng.choice([0, 1, 1e-9, 1e9, -1]), rng.choice([0, 0, 5])
    kinds = [lambda: None, lambda: any_object(rng), lambda: [rng.random(), 1.0]]
    items = [{"id": arm, "features": rng.choice(kinds[: 1 + seed % 3])()} for arm in range(8)]
    for _ in range(rng.choice([1, 150])):
        answer = recommender.recommend(rng.sample(items, 3), group=rng.choice("ab"), context=any_object(rng))
        recommender.feedback(answer.decision_id, shift + scale * (rng.random() < int(answer.arm) / 8))
    found = recommender.arms()
    assert "null" not in json.dumps([found["arms"], found["timeline"], found["audiences"], found["effects"]])
    assert sum(arm["share"] for arm in found["arms"]) == pytest.approx(1)
    for arm in found["arms"]:
        assert arm["estimate"]["low"] <= arm["estimate"]["value"] <= arm["estimate"]["high"]


def test_numbers_fall_into_ranges_and_tags_are_named():
    rng, recommender = Random(0), Recommender(seed=0)
    items = {"plain": [], "other": ["new"], "bargain": ["sale"], "steal": ["sale", "new"]}
    recommender.register_items("default", {arm: {"tags": tags} for arm, tags in items.items()})
    for _ in range(1_000):
        hour = rng.randrange(24)
        answer = recommender.recommend([rng.choice(list(items))], context={"time": {"hour": hour}})
        recommender.feedback(
            answer.decision_id, rng.random() < (0.8 if ("sale" in items[answer.arm]) == (hour > 11) else 0.1)
        )
    found = recommender.arms()
    (audiences,) = found["audiences"]
    morning, *_, night = audiences["values"]
    assert (audiences["feature"], morning["value"][:5], night["value"][-6:]) == ("time.hour", "0 to ", " to 23")
    assert ("sale" in items[morning["best"][0]["id"]], "sale" in items[night["best"][0]["id"]]) == (False, True)
    assert any("items whose tags include sale score" in effect["description"] for effect in found["effects"])


@pytest.mark.parametrize("rewards", [[1], [1] * 30, [0] + [1] * 150, [0, 1e-200]])
@pytest.mark.parametrize("policy", ["denband-auto", "linucb"])
def test_the_interval_of_a_rate_stays_between_none_and_all(policy, rewards):
    recommender = Recommender(seed=0)
    recommender.configure("default", policy=policy)
    for reward in rewards:
        recommender.feedback(recommender.recommend(["cap"]).decision_id, reward)
    estimate = recommender.arms()["arms"][0]["estimate"]
    assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 1


def test_no_range_gives_away_one_visitors_number():
    contexts = [{"phone": Random(seed).randrange(10**9, 10**10)} for seed in range(40)]
    (feature,) = varying_features(contexts, least_members=3)
    labels = " ".join(level.label for level in feature.levels)
    assert len(feature.levels) == 4
    assert not any(str(context["phone"])[:6] in labels for context in contexts)


@pytest.mark.parametrize(
    "context_of",
    [
        lambda visitor: {"email": f"visitor-{'abcd'[visitor % 4]}@example.com"},
        lambda visitor: {"user": 7_340_100 + visitor % 4},
        lambda visitor: {"segments": [f"user-00000{visitor % 4}"]},
        lambda visitor: {"user": "bot" if visitor % 4 == 0 else "busy" if visitor % 4 == 1 else f"u{visitor}"},
    ],
    ids=["address", "number", "tag", "many values"],
)
def test_a_visitor_with_many_pages_and_a_taste_of_their_own_is_not_named(context_of):
    rng, recommender = Random(0), Recommender(seed=0)
    for visitor in range(300):
        device, shown = rng.choice(["phone", "desktop"]), rng.choice(["boots", "cap", "scarf"])
        wanted = "scarf" if visitor % 4 == 0 else "cap" if device == "phone" else "boots"
        answer = recommender.recommend([shown], context=context_of(visitor) | {"device": device})
        recommender.feedback(answer.decision_id, answer.arm == wanted)
    found = recommender.arms()
    assert [audiences["feature"] for audiences in found["audiences"]] == ["device"]
    assert {effect["feature"] for effect in found["effects"]} <= {"device"}

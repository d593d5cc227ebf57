"""What groups learn from each other, in process."""

from array import array
from random import Random

import pytest

from denband import Recommender, limits
from denband.models.model import Observation
from denband.models.registry import model_from_state, new_pool
from denband.models.sharing.trust import THIN, Trust
from denband.store import codec

IDS = list("abcdef")
LISTS = [{"id": arm, "features": [float(arm == other) for other in IDS]} for arm in IDS]
HONEST = ["us", "uk", "fr", "de"]


def visit(recommender, rng, group, liked, candidates=IDS, report=float):
    """Returns whether the liked arm was shown."""
    answer = recommender.recommend(candidates, group=group)
    recommender.feedback(answer.decision_id, report(rng.random() < (0.5 if answer.arm == liked else 0.1)))
    return answer.arm == liked


def settled_in(candidates=IDS, rounds=100, seed=0):
    recommender, rng = Recommender(seed=seed), Random(seed)
    for group in HONEST * rounds:
        visit(recommender, rng, group, "c", candidates)
    return recommender, rng


def means(recommender, group, candidates=IDS, **fields):
    return {ranked.id: ranked.mean for ranked in recommender.recommend(candidates, group=group, **fields).ranking}


@pytest.mark.parametrize("candidates", [IDS, LISTS], ids=["ids", "lists"])
def test_a_new_group_starts_from_the_others_unless_sharing_is_off(candidates):
    recommender, _ = settled_in(candidates)
    assert means(recommender, "new", candidates)["c"] == pytest.approx(0.5, abs=0.12)
    recommender.configure(sharing=False)
    assert len(set(means(recommender, "new", candidates).values())) == 1
    recommender.configure(sharing=True)
    seeded = means(recommender, "new", candidates)
    assert (max(seeded, key=seeded.get), seeded["c"]) == ("c", pytest.approx(0.5, abs=0.12))


def test_one_group_chooses_as_it_would_without_sharing():
    def choices(sharing):
        recommender, rng = Recommender(seed=0), Random(0)
        recommender.configure(sharing=sharing)
        return [visit(recommender, rng, "us", "c") for _ in range(100)], means(recommender, "us")

    assert choices(True) == choices(False)


def test_an_item_that_one_group_has_tried_is_known_in_the_others():
    recommender, rng = settled_in()
    for _ in range(60):
        recommender.feedback(recommender.recommend(["hit"], group="us").decision_id, rng.random() < 0.8)
    known = means(recommender, "uk", ["hit", "untried"])
    assert known["hit"] > known["untried"] + 0.2


@pytest.mark.parametrize("candidates", [IDS, LISTS], ids=["ids", "lists"])
def test_a_group_with_other_tastes_goes_its_own_way(candidates):
    of_others = []
    for seed in range(3):
        recommender, rng = settled_in(candidates, seed=seed)
        hits = [visit(recommender, rng, "odd", "f", candidates) for _ in range(500)]
        assert sum(hits[-100:]) > 80
        # Any one of their pages may go to exploring.
        of_others += [visit(recommender, rng, group, "c", candidates) for group in HONEST * 25]
    assert sum(of_others) > 0.7 * len(of_others)


def test_a_change_in_the_only_group_that_sends_leaves_the_quiet_ones_their_ranking():
    hits = []
    for seed in range(5):
        recommender, rng = settled_in(seed=seed)
        for _ in range(300):
            visit(recommender, rng, "us", "f")
        hits += [visit(recommender, rng, group, "c") for group in HONEST[1:] * 10]
    assert sum(hits) > 0.7 * len(hits)


@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
@pytest.mark.parametrize(
    "report",
    [lambda click: 1, lambda click: 100 * click, lambda click: 1e12 * click - 1e9],
    ids=["clicks", "units", "absurd"],
)
def test_a_broken_group_does_not_spoil_the_others(report, is_first):
    recommender, rng = (Recommender(seed=0), Random(0)) if is_first else settled_in(rounds=50)
    for group in ["broken"] * 50 + ["broken", "broken", *HONEST] * 80:
        visit(recommender, rng, group, *(("f", IDS, report) if group == "broken" else "c"))
    expected = means(recommender, "new")
    assert expected.pop("c") == pytest.approx(0.5, abs=0.15)
    assert max(expected.values()) < 0.35


def test_one_groups_change_stays_its_own_but_a_general_one_reaches_the_idle():
    recommender, rng = settled_in(rounds=200)
    hits = [
        visit(recommender, rng, each, "f" if each == "us" else "c") for each in ["us", "us", "us", "uk", "fr"] * 200
    ]
    assert sum(hits[3::5] + hits[4::5]) > 0.8 * 400
    # Any one page may go to exploring, the more so once groups are known to differ.
    assert [max(IDS, key=means(recommender, group).get) for group in HONEST] == ["f", "c", "c", "c"]
    assert not any(recommender.group(group)["change_points"] for group in HONEST[1:])
    for group in ["us", "uk", "fr"] * 300:
        visit(recommender, rng, group, "a")
    assert recommender.recommend(IDS, group="de").arm == "a"


def test_an_explanation_of_a_blend_agrees_with_its_mean():
    recommender, rng = Recommender(seed=0), Random(0)
    for _ in range(THIN + 20):
        visit(recommender, rng, "us", "c")
    recommender.recommend(IDS, group="uk")
    for ranked in recommender.recommend(IDS, group="us", explain=True).ranking:
        own, pool = ranked.explanation["experts"]
        assert own["weight"] + pool["weight"] == pytest.approx(1)
        assert sum(each["contribution"] for each in ranked.explanation["features"]) == pytest.approx(ranked.mean, 1e-3)


def test_a_context_at_the_limit_of_features_is_shared_too():
    recommender, context = Recommender(seed=0), {f"flag{number}": True for number in range(limits.FEATURES)}
    for group in ["us", "uk"]:
        answer = recommender.recommend(["a"], group=group, context=context, explain=True)
        recommender.feedback(answer.decision_id, group == "uk")
    assert means(recommender, "new", ["a"])["a"] > 0


@pytest.mark.parametrize("features", [None, array("f", [1, 0.5]).tobytes()], ids=["ids", "lists"])
def test_a_pool_follows_from_its_observations_however_it_is_saved(features):
    rng = Random(0)
    observations = []
    for turn in range(500):
        group = rng.choice([*HONEST, "broken"])
        click = rng.random() < (0.9 if group == "us" and turn > 250 else 0.3)
        reward = click * (100.0 if group == "broken" else 1.0)
        observations.append(Observation(rng.choice(IDS), features, None, rng.randrange(2), reward, group))
    whole, saved = new_pool({}), new_pool({})
    whole.learn(observations)
    for start in range(0, len(observations), 37):
        saved = model_from_state(codec.decode(codec.encode(saved.state()), dict))
        saved.learn(observations[start : start + 37])
    assert codec.encode(saved.state()) == codec.encode(whole.state())


def test_trust_follows_the_better_prediction_and_returns_when_they_agree():
    trust, rng = Trust(), Random(0)
    for _ in range(300):
        trust.observe(float(rng.random() < 0.6), own=0.6, pooled=0.1)
    assert trust.weight == 0
    for _ in range(20_000):
        trust.observe(float(rng.random() < 0.6), own=0.6, pooled=0.6)
    assert trust.weight == 1
    assert Trust.after_learning_alone(10_000).weight == 0

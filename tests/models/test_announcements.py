"""What is announced of ids and named features, as what, and what is not."""

import numpy as np
import pytest

from benchmarks.environments import seasons
from denband import Recommender
from denband.features.offer import Candidate, Offer
from denband.models.descriptions import describe_change
from denband.models.model import Observation
from denband.models.registry import model_from_state, new_model
from tests.features.support import flattened

RATES = {"boots": 0.3, "cap": 0.1, "scarf": 0.1, "belt": 0.05}


class Shop:
    def __init__(self, seed):
        self.rng, self.model = np.random.default_rng(seed), new_model("denband-auto", {})

    def serve(self, rounds, rates, level=lambda turn: 1.0):
        """Returns the arms shown."""
        offer, shown = Offer(list(rates)), []
        for turn, lot in enumerate(self.rng.random(rounds).tolist()):
            index = int(self.model.view().score(offer)[0].argmax())
            shown.append(offer.ids[index])
            self.model.learn([Observation.of(offer, index, 0, float(lot < level(turn) * rates[shown[-1]]))])
        return shown

    @property
    def changes(self):
        return self.model.announcements.change_points

    @property
    def shifts(self):
        return self.model.announcements.level_shifts


@pytest.mark.parametrize("broken", [0.0, 1.0])
def test_a_broken_tracker_is_a_level_shift_and_leaves_the_ranking_as_it_was(broken):
    shares = []
    for seed in range(5):
        shop = Shop(seed)
        shop.serve(1_000, RATES)
        shop.serve(600, dict.fromkeys(RATES, broken))
        assert shop.model.level_is_off
        shares.append(shop.serve(400, RATES)[100:200].count("boots"))
        fault, repair = shop.shifts
        assert (fault.began_at, repair.began_at) == pytest.approx((1_000, 1_600), abs=50)
        assert (fault.before, fault.after) == pytest.approx((0.28, broken), abs=0.08)
        assert (fault.restored, repair.restored, shop.model.level_is_off, shop.changes) == (False, True, False, [])
    assert np.mean(shares) >= 90


@pytest.mark.parametrize(
    "fault",
    [lambda mean: 50.0, lambda mean: 100 * mean, lambda mean: 0.0, lambda mean: 2 * mean],
    ids=["jump", "cents", "dead", "sale"],
)
@pytest.mark.parametrize("listed", [False, True], ids=["ids", "lists with a context"])
def test_a_move_of_all_measured_rewards_is_a_level_shift_and_nothing_else(fault, listed):
    rng, model, means, shown = np.random.default_rng(0), new_model("denband-auto", {}), [3.0, 1.5, 1.0, 0.5], []
    arms = [Candidate(arm, row if listed else None) for arm, row in zip(RATES, np.eye(4), strict=True)]
    offers = [Offer(arms, {"device": device} if listed else None) for device in ("phone", "desktop")]
    for turn in range(1_100):
        offer = offers[turn % 2]
        shown.append(int(model.view().score(offer)[0].argmax()))
        mean = fault(means[shown[-1]]) if 600 <= turn < 900 else means[shown[-1]]
        model.learn([Observation.of(offer, shown[-1], 0, mean and rng.normal(mean, 0.5))])
    began, ended = model.announcements.level_shifts
    assert (began.detected_at, ended.detected_at) == pytest.approx((650, 950), abs=50)
    assert (began.restored, ended.restored, model.level_is_off) == (False, True, False)
    assert not model.announcements.change_points
    assert shown[-100:].count(0) >= 85


def test_finding_a_far_better_arm_is_no_level_shift():
    offer = Offer([str(arm) for arm in range(10)])
    for seed in range(20):
        rng, model = np.random.default_rng(seed), new_model("denband-auto", {})
        means = rng.permutation(np.r_[np.linspace(0.25, 1.5, 9), 3.0])
        for noise in rng.normal(0, 0.5, 600).tolist():
            arm = int(model.view().score(offer)[0].argmax())
            model.learn([Observation.of(offer, arm, 0, means[arm] + noise)])
        assert not model.announcements.level_shifts


def test_learning_to_be_nearly_always_right_is_no_level_shift():
    ids = [str(arm) for arm in range(20)]
    for seed in range(8):
        rng, recommender = np.random.default_rng(seed), Recommender(seed=seed)
        for kind in rng.integers(4, size=800).tolist():
            answer = recommender.recommend(ids, context={"kind": str(kind)})
            recommender.feedback(answer.decision_id, rng.random() < (0.99 if answer.arm == ids[-1 - kind] else 0.01))
        assert not recommender.group("default")["level_shifts"]


def test_a_tracker_that_breaks_in_a_young_group_is_still_announced():
    shop = Shop(0)
    shop.serve(200, RATES)
    shop.serve(200, dict.fromkeys(RATES, 1.0))
    assert len(shop.shifts) == 1


def test_a_tracker_that_stays_broken_is_announced_once_and_so_is_its_repair():
    shop = Shop(0)
    shop.serve(1_000, RATES)
    shop.serve(5_000, dict.fromkeys(RATES, 1.0))
    assert (len(shop.shifts), shop.model.level_is_off) == (1, True)
    shop.serve(400, RATES)
    assert [shift.restored for shift in shop.shifts] == [False, True]


def test_a_jump_from_rare_clicks_is_announced_within_100_rewards():
    shop = Shop(0)
    shop.serve(2_000, RATES, lambda turn: 0.2)
    shop.serve(100, dict.fromkeys(RATES, 1.0))
    assert [shift.detected_at > 2_000 for shift in shop.shifts] == [True]


def test_a_daily_swing_is_not_announced_and_seldom_hides_a_reversal():
    def daylight(turn):
        return 1 + 0.5 * np.sin(2 * np.pi * turn / 2_000)

    first_changes = []
    for shop in map(Shop, range(3)):
        shop.serve(4_000, RATES, daylight)
        assert not shop.model.announcements.count
        shop.serve(2_000, RATES | {"boots": 0.1, "cap": 0.3}, daylight)
        first_changes += [describe_change(change.moved) for change in shop.changes]
        assert not shop.shifts
    assert first_changes.count("cap rose and boots fell") >= 2


@pytest.mark.parametrize("seed", range(3))
def test_items_that_arrive_and_expire_are_not_announced(seed):
    shop = Shop(seed)
    shop.serve(1_000, RATES)
    assert "hit" in shop.serve(1_000, RATES | {"hit": 0.7})[-20:]
    shop.serve(1_000, {arm: rate for arm, rate in RATES.items() if arm != "boots"})
    assert not shop.model.announcements.count


@pytest.mark.parametrize("seed", range(3))
def test_a_change_blames_no_arm_that_has_gone(seed):
    shop = Shop(seed)
    for _ in range(40):
        for arm, rate in {"boots": 0.5, "gone": 0.7, "cap": 0.1, "scarf": 0.1}.items():
            shop.serve(10, {arm: rate})
    shop.serve(6, {"gone": 0.0})
    shop.serve(1_000, {"boots": 0.1, "cap": 0.5, "scarf": 0.1})
    (change,) = shop.changes
    assert {shift.subject for shift in change.moved if shift.shift < 0} == {"boots"}


def test_a_leader_that_is_dropped_at_once_is_still_found_to_have_fallen():
    """With no random pages, only a retrial of the old leader can prove it."""
    found = 0
    for seed in range(10):
        shop = Shop(seed)
        shop.serve(600, {"boots": 0.6, "cap": 0.5, "scarf": 0.1})
        shop.serve(600, {"boots": 0.1, "cap": 0.5, "scarf": 0.1})
        found += len(shop.changes) == 1
    assert found >= 8


def test_a_change_in_one_of_very_many_features_is_announced_by_name():
    rng, model, names = np.random.default_rng(0), new_model("denband-auto", {}), [f"f{i}" for i in range(100)]
    weights = np.r_[rng.normal(0, 0.2, 99), 1.0]
    for sign in (1, -1):
        weights[-1] = sign
        for row in rng.normal(size=(600, 100)):
            offer = Offer([Candidate("a", dict(zip(names, row.tolist(), strict=True)))])
            model.learn([Observation.of(offer, 0, 0, rng.normal(row @ weights, 1))])
    (change,) = model.announcements.change_points
    assert "f99" in change.moved[0].feature


@pytest.mark.parametrize("name", ["5 ids", "10 ids, 3 devices"])
def test_a_returning_taste_brings_its_expert_back(name):
    assert seasons.total(seasons.SHOPS[name], range(3), named=True).reused >= 5


def test_a_reload_in_the_midst_of_a_level_shift_changes_nothing():
    first, second = Shop(0), Shop(0)
    for shop in (first, second):
        shop.serve(500, RATES)
        shop.serve(40, dict.fromkeys(RATES, 1.0))
    second.model = model_from_state(second.model.state())
    for shop in (first, second):
        shop.serve(100, dict.fromkeys(RATES, 1.0))
        shop.serve(200, RATES)
    assert len(first.shifts) == 2
    assert flattened(first.model.state()) == flattened(second.model.state())

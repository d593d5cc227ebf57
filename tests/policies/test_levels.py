"""With plain lists, a move of all rewards together is no change of taste, and does no harm."""

import numpy as np
import pytest

from benchmarks import levels
from benchmarks.scoring import Size
from denband.features.offer import Candidate, Offer
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.auto import DenBandAuto
from denband.policies.auto.tuning import LONGEST_TIME_OFF

RATES = np.array([0.3, 0.15, 0.05])
ARMS = np.eye(3)


def traffic(multiples, clicks, seed=0, rates=RATES):
    """Rows shown at random, and rewards whose means are the rates times each round's multiple."""
    rng = np.random.default_rng(seed)
    arms = rng.integers(3, size=len(multiples))
    means = multiples * rates[arms]
    noise = 0.05 * rng.standard_normal(len(arms)) * (multiples > 0)
    return ARMS[arms], (rng.random(len(arms)) < means) * 1.0 if clicks else means + noise


def learned(rows, rewards):
    policy = DenBandAuto(3)
    policy.learn(rows, rewards)
    return policy


@pytest.mark.parametrize("form", ["one-hot", "dense"])
def test_clicks_that_jump_to_all_are_a_prompt_level_shift_and_the_best_arm_is_kept(form):
    score = levels.score(levels.TRIALS["jump"], form, "clicks", Size(seeds=3, first_seed=1_002, rounds=8_400))
    assert (len(score.delays), score.ended, score.extra_changes, score.extra_shifts) == (3, 3, 0, 0)
    assert max(score.delays) < 100
    # Any hundred pages may fall in a trial of another arm.
    assert np.median(score.shares) >= 0.9


@pytest.mark.parametrize("clicks", [True, False])
@pytest.mark.parametrize("multiple", [0, 3.5, 30])
def test_a_fault_and_its_repair_leave_tastes_as_they_were(clicks, multiple):
    for seed in range(3):
        policy = learned(*traffic(np.repeat([1, multiple, 1], [3_000, 1_500, 400]), clicks, seed))
        fault, repair = policy.level_shifts
        assert (fault.restored, repair.restored, policy.level_is_off, policy.changes) == (False, True, False, 0)
        assert (fault.began_at, repair.began_at) == pytest.approx((3_000, 4_500), abs=150)
        assert (fault.before, repair.after) == pytest.approx((RATES.mean(),) * 2, rel=0.35)
        means = policy.score(ARMS)[0]
        assert means / means[0] == pytest.approx(RATES / RATES[0], abs=0.15)


@pytest.mark.parametrize("clicks", [True, False])
def test_a_swing_is_followed_in_silence_and_does_not_hide_a_reversal(clicks):
    swing = 1 + 0.5 * np.sin(2 * np.pi * np.arange(24_000) / 8_000)
    for seed in range(3):
        policy = learned(*traffic(swing[:22_000], clicks, seed))
        assert (policy.changes, policy.level_shifts) == (0, ())
        assert policy.score(ARMS)[0] == pytest.approx(0.5 * RATES, abs=0.04)
        policy.learn(*traffic(swing[22_000:], clicks, seed, RATES[::-1]))
        assert (policy.changes, policy.level_shifts) == (1, ())


def test_a_fall_that_leaves_the_order_as_it_was_is_followed_in_silence():
    policy = learned(*traffic(np.ones(1_000), clicks=False))
    policy.learn(*traffic(np.ones(1_000), False, rates=RATES - [0, 0, 0.2]))
    assert (policy.changes, policy.level_shifts) == (0, ())
    assert policy.score(ARMS)[0] == pytest.approx(RATES - [0, 0, 0.2], abs=0.02)


def test_a_level_that_lasts_is_accepted_and_its_return_is_still_known():
    policy = learned(*traffic(np.repeat([1, 10], [1_000, LONGEST_TIME_OFF + 500]), clicks=False))
    assert (len(policy.level_shifts), policy.level_is_off) == (1, False)
    assert policy.score(ARMS)[0] == pytest.approx(10 * RATES, abs=0.02)
    policy.learn(*traffic(np.ones(200), clicks=False))
    assert ([shift.restored for shift in policy.level_shifts], policy.changes) == ([False, True], 0)


def test_a_change_of_taste_during_a_sale_outlasts_it():
    policy = learned(*traffic(np.repeat([1, 2], [1_000, 300]), clicks=False))
    policy.learn(*traffic(np.repeat([2, 1], [300, 100]), False, rates=RATES[::-1]))
    assert ([shift.restored for shift in policy.level_shifts], policy.changes) == ([False, True], 1)
    assert policy.score(ARMS)[0] == pytest.approx(RATES[::-1], abs=0.04)


def test_saving_at_any_moment_of_a_fault_changes_nothing():
    rows, rewards = traffic(np.repeat([1, 0, 1, 30, 1], 500), clicks=True)
    whole, pieces = learned(rows, rewards), DenBandAuto(3)
    for start in range(0, len(rows), 17):
        pieces.learn(rows[start : start + 17], rewards[start : start + 17])
        pieces = DenBandAuto.from_state(pieces.state())
    assert len(whole.level_shifts) >= 2
    assert pieces.state() == whole.state()


@pytest.mark.parametrize("first_context", [0, 1_100])
def test_with_a_context_a_shift_and_its_return_are_announced_once(first_context):
    model = new_model("denband-auto", {})
    rows, rewards = traffic(np.repeat([1, 30, 1], [1_000, 300, 300]), clicks=True)
    for turn, (row, reward) in enumerate(zip(rows, rewards, strict=True)):
        offer = Offer(
            [Candidate(str(row.argmax()), row)], {"device": f"d{turn % 2}"} if turn >= first_context else None
        )
        model.learn([Observation.of(offer, 0, 0, reward)])
        if turn == 1_200:
            assert model.level_is_off
    assert [shift.restored for shift in model.announcements.level_shifts] == [False, True]
    assert not model.announcements.change_points
    assert not model.level_is_off

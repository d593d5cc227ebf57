"""With a fixed set of arms as one-hot rows, `denband-auto` finds changes, and knows a taste that returns."""

import numpy as np
import pytest

from benchmarks import levels
from benchmarks.scoring import Size
from denband.policies.auto import DenBandAuto


def served(seed, seasons, units=1.0):
    """Each season is a number of rounds and each arm's click rate. The best bound is always shown."""
    rng, arms = np.random.default_rng(seed), units * np.eye(len(seasons[0][1]))
    policy = DenBandAuto(len(arms))
    for rounds, rates in seasons:
        for lot in rng.random(rounds):
            arm = (np.add(*policy.score(arms)) + 1e-9 * rng.random(len(arms))).argmax()
            policy.learn(arms[[arm]], np.array([float(lot < rates[arm])]))
    return policy


def favourites(arms, *order, rounds=400):
    return [(rounds, np.where(np.arange(arms) == favourite, 0.6, 0.1)) for favourite in order]


@pytest.mark.parametrize("units", [1.0, np.logspace(-6, 6, 5)], ids=["ones", "any units"])
def test_a_taste_that_returns_reuses_its_expert_and_a_new_one_does_not(units):
    runs = [served(seed, favourites(5, 0, 1, 0, 2), units).change_points for seed in range(6)]
    expected = [(1, False), (0, True), (3, False)]
    assert sum([(point.expert, point.reused) for point in points] == expected for points in runs) >= 5


def test_one_great_arm_among_thirty_is_found_and_so_is_its_successor():
    policies = [served(seed, favourites(30, 7, 19, rounds=600)) for seed in range(8)]
    assert sum(policy.score(np.eye(30))[0].argmax() == 19 for policy in policies) >= 7
    assert sum(policy.changes == 1 for policy in policies) >= 7


def test_a_leader_that_is_dropped_at_once_is_still_found_to_have_fallen():
    policies = [served(seed, [(600, [0.6, 0.3, 0.1]), (600, [0.1, 0.3, 0.1])]) for seed in range(8)]
    assert sum(policy.changes == 1 and not policy.level_shifts for policy in policies) >= 7


@pytest.mark.parametrize("seed", range(3))
def test_a_leader_that_fades_is_one_change_once_it_is_overtaken(seed):
    rng = np.random.default_rng(seed)
    arms, fading = rng.integers(3, size=2_500), np.interp(np.arange(2_500), [1_000, 1_600], [0.9, 0.1])
    policy = DenBandAuto(3)
    policy.learn(np.eye(3)[arms], np.choose(arms, [fading, 0.5, 0.0]) + 0.05 * rng.standard_normal(2_500))
    assert [1_300 < point.detected_at < 1_600 for point in policy.change_points] == [True]


def test_dense_rows_that_recur_show_a_reversal_under_a_swing():
    trial = levels.Trial(10_000, swings=True, reversal=6_000)
    assert len(levels.score(trial, "dense", "clicks", Size(seeds=4)).delays) >= 3

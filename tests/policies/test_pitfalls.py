"""Faults that users have met in other bandit systems, each checked on every policy that could have it."""

from collections import Counter

import numpy as np
import pytest

from denband import Bandit
from denband.policies.registry import POLICY_NAMES
from tests.policies.worlds import CONTEXTUAL, directions, history, regret, trained

every_policy = pytest.mark.parametrize("name", POLICY_NAMES)
contextual = pytest.mark.parametrize("name", CONTEXTUAL)


def bandit_named(name):
    # A budget that suits a test's few hundred rounds.
    return Bandit(name, seed=0, **({} if name in CONTEXTUAL else {"budget": 5, "epoch": 10**6}))


def catalogue(size=12):
    rng = np.random.default_rng(3)
    arms = directions(rng, size, 4)
    return arms, arms @ directions(rng, 4)


@every_policy
def test_context_changes_the_choice(name):
    if name in CONTEXTUAL:
        phone, desktop = np.array([[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0]]), np.eye(2, 6) + np.eye(2, 6, 4)
    else:
        phone, desktop = np.eye(4)[:2], np.eye(4)[2:]
    bandit, rng = bandit_named(name), np.random.default_rng(0)
    for _ in range(200):
        for liked, rows in enumerate((phone, desktop)):
            index = bandit.choose(rows).index
            bandit.learn(rows[index], rng.random() < (0.7 if index == liked else 0.1))
    assert [bandit.choose(rows).index for rows in (phone, desktop)] == [0, 1]


@every_policy
@pytest.mark.parametrize("when", [0, 1, 2, 400])
@pytest.mark.parametrize(("feature", "reward"), [(1e6, 1), (1, 1e6), (1, -1e6)])
def test_one_huge_value_does_no_lasting_harm(name, when, feature, reward):
    arms, means = catalogue()
    shares = []
    for stray in (False, True):
        bandit = bandit_named(name)
        if when:
            regret(bandit, arms, means, when)
        if stray:
            bandit.learn(arms[0] * [1, feature, 1, 1], reward * 0.5)
        if when < 400:
            regret(bandit, arms, means, 400, seed=1)
        shares.append(regret(bandit, arms, means, 100, seed=2))
    assert shares[1] < shares[0] + 0.05
    assert bandit.change_points == []


@every_policy
def test_a_large_reward_that_keeps_coming_is_learned_however_rare(name):
    rng = np.random.default_rng(0)
    arms = np.arange(6_000) % 2
    rewards = (rng.random(len(arms)) < np.where(arms, 0.1, 0.3)) * 1.0
    rewards[501::500] = 5_000
    bait, seller = trained(name, np.eye(2)[arms], rewards).score(np.eye(2))[0]
    assert seller > bait + 1


@contextual
@pytest.mark.parametrize("unit", [100, 1e9, 1e-6])
def test_a_price_in_any_unit_learns_as_well_as_in_dollars(name, unit):
    rng = np.random.default_rng(0)
    arms = np.c_[np.ones(60), rng.random(60), rng.uniform(1, 50, 60)]
    means = arms @ [0.5, 0.5, -0.01]
    dollars, other = (regret(bandit_named(name), arms * [1, 1, each], means, 400) for each in (1, unit))
    assert other < dollars + 0.02 < 0.1


@every_policy
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_rewards_in_any_unit_are_learned_as_well(name, unit):
    arms, means = catalogue()
    plain, other = (regret(bandit_named(name), arms, means * each, 400, noise=0.1 * each) for each in (1, unit))
    assert other < plain + 0.05 < 0.45


@contextual
def test_collinear_features_agree_with_a_direct_solve(name):
    rows, rewards = history(rounds=10_000, period=10_000)
    rows = np.c_[rows, rows[:, 0], rows[:, 1] + rows[:, 2]]
    policy = trained(name, rows, rewards)
    means, widths = policy.score(rows[:50])
    assert means == pytest.approx(rows[:50] @ np.linalg.lstsq(rows, rewards)[0], abs=0.01)
    assert ((widths > 0) & (widths < 0.05)).all()
    assert (policy.weights()[1] > 0).all()


@contextual
def test_a_long_unseen_feature_is_no_more_uncertain_than_a_new_one(name):
    rows, rewards = history(rounds=5_000, period=500)
    usual_size = rows.std()
    policy = trained(name, np.c_[rows, usual_size * (np.arange(len(rows)) < 20)], rewards)
    policy.grow(6)
    unseen, new = policy.score(usual_size * np.eye(6)[4:])[1]
    assert unseen <= 1.05 * new < np.inf


@every_policy
def test_an_arm_added_after_50_000_rounds_is_tried_and_wins(name):
    rng, means = np.random.default_rng(0), np.array([0.2, 0.3, 0.4, 0.8])
    bandit, arms = bandit_named(name), np.eye(4)
    bandit.choose(arms[:3])
    old = rng.integers(3, size=50_000)
    bandit.policy.learn(arms[old], (rng.random(len(old)) < means[old]) * 1.0)
    assert regret(bandit, arms, means, 300, clicks=True) < 0.3
    assert bandit.choose(arms).index == 3


@every_policy
@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_frequencies_match_the_reported_probabilities(name, epsilon):
    bandit, draws = Bandit(name, seed=0, epsilon=epsilon, **({} if name in CONTEXTUAL else {"budget": 2})), 1_500
    rows = np.array([[1.0, 0], [0, 1], [1, 0], [1, 0]])
    for _ in range(30):
        bandit.learn(rows[0], 1)
        bandit.learn(rows[1], 0)
    counts = Counter((choice.index, choice.probability) for choice in (bandit.choose(rows) for _ in range(draws)))
    assert sum(probability for _, probability in counts) == pytest.approx(1)
    assert len(counts) == (4 if epsilon else 3)
    for (_, probability), count in counts.items():
        assert count / draws == pytest.approx(probability, abs=0.04)


@every_policy
def test_the_order_of_candidates_changes_nothing(name):
    rows, rewards = history(rounds=250)
    policy, order = trained(name, rows, rewards), np.random.default_rng(0).permutation(40)
    assert np.array(policy.score(rows[order])) == pytest.approx(np.array(policy.score(rows[:40]))[:, order])


@every_policy
def test_it_still_ranks_well_when_a_silent_feed_returns(name):
    """While rewards are not arriving, every decision is learned as no click."""
    arms, means = np.eye(4), np.array([0.1, 0.2, 0.3, 0.7])
    bandit = Bandit(name, seed=0, **({} if name in CONTEXTUAL else {"epoch": 1_000, "budget": 10}))
    regret(bandit, arms, means, 1_000, clicks=True)
    regret(bandit, arms, np.array([0, 0, 0, 1e-9]), 1_000, clicks=True)
    assert regret(bandit, arms, means, 2_000, seed=1, clicks=True) < 0.5

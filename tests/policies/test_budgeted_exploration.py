import numpy as np
import pytest

from denband import Bandit
from denband.policies.budgeted_exploration import MOST_ARMS, BudgetedExploration
from denband.selection.ranking import Ranking
from tests.policies.worlds import snapshot


def racing(policy, ids):
    """The arms that tie for the top."""
    return sorted(ids[arm] for arm in Ranking(np.add(*policy.ranker().score(np.array(ids)[:, None] * 1.0))).tied(0))


def feed(policy, arm, rewards):
    policy.learn(np.full((len(rewards), 1), float(arm)), np.array(rewards, float))


@pytest.mark.parametrize(("smoothness", "epoch", "budget"), [(1, 2**20, 2**10), (2, 2**24, 2**12)])
def test_the_tuning_follows_from_horizon_and_smoothness(smoothness, epoch, budget):
    policy = BudgetedExploration(1, horizon=2**30, smoothness=smoothness)
    assert (policy.epoch, policy.budget) == (epoch, budget)


def test_with_one_changing_arm_it_is_the_published_algorithm():
    rewards = np.random.default_rng(0).choice([-1.0, 1.0], (12, 50))
    bandit, played = Bandit("budgeted-exploration", epoch=50, budget=5, noise=1, baseline=0), []
    for reward in rewards.ravel():
        played.append(bandit.choose([[0], [1]]).index)
        bandit.learn([played[-1]], reward * played[-1])
    spent = np.minimum.accumulate(np.c_[np.zeros(12), rewards.cumsum(axis=1)[:, :-1]], axis=1) <= -5
    assert 0 < spent.mean() < 1
    assert played == (~spent).ravel().tolist()


def test_an_arm_is_dropped_when_it_trails_by_the_budget_and_returns_with_the_next_epoch():
    policy = BudgetedExploration(1, epoch=40, budget=5, noise=1)
    feed(policy, 1, [1] * 10)
    feed(policy, 2, [0] * 4)
    assert racing(policy, [1, 2, 3]) == [1, 2, 3]
    feed(policy, 2, [0])
    assert racing(policy, [1, 2, 3]) == [1, 3]
    feed(policy, 1, [1] * 25)
    assert racing(policy, [1, 2, 3]) == [1, 2, 3]


def test_a_lucky_newcomer_does_not_oust_a_veteran():
    policy = BudgetedExploration(1, budget=5, noise=1)
    feed(policy, 1, [0, 1] * 500)
    feed(policy, 2, [1, 1])
    assert racing(policy, [1, 2]) == [1, 2]


def test_when_the_leader_is_withdrawn_the_best_of_the_rest_is_served():
    policy = BudgetedExploration(1, budget=2, noise=1)
    for arm, reward in enumerate((9, -3, -1, -2)):
        feed(policy, arm, [reward] * 3)
    assert racing(policy, [1, 2, 3]) == [2]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1e9, 1e9), (1e6, 1e6 + 1), (-2e-6, -1e-6)])
def test_it_follows_the_best_arm_past_its_horizon_from_a_stale_copy_with_late_rewards(low, high):
    rng, policy = np.random.default_rng(0), BudgetedExploration(1, horizon=20_000)
    ids, pending, best = [2.0**52 + arm for arm in range(4)], [], []
    for step in range(1_200):
        rates = np.roll([0.6, 0.2, 0.2, 0.2], step // 300)
        shown = rng.choice(racing(policy, ids), 50)
        rate = rates[(shown - ids[0]).astype(int)]
        pending.append((shown[:, None], np.where(rng.random(50) < rate, high, low) * 1.0))
        best.append(rate == 0.6)
        if step >= 2:
            policy.learn(*pending.pop(0))
    assert np.mean(best[900:]) > 0.7


def test_memory_is_bounded_when_every_arm_is_new():
    policy, count = BudgetedExploration(1, epoch=10**9), 2 * MOST_ARMS + 10
    policy.learn(np.arange(count, dtype=float)[:, None], np.ones(count))
    assert len(snapshot(policy)) < 2_000

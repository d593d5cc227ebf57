import numpy as np
import pytest

from denband import Bandit
from denband.policies.ridge import Ridge
from tests.policies.worlds import PUBLISHED, directions, history, regret, stored, trained

both = pytest.mark.parametrize("name", PUBLISHED)


def experts(policy):
    return stored(policy.state())["experts"]


def test_the_auditor_is_a_ridge_fit_of_the_current_errors_in_its_window():
    rows, rewards = history(rounds=150)
    policy = trained("denband-lcb", rows, rewards, window=25, ridge=0.3)
    theta, recent = policy.weights()[0], rows[-25:]
    beta = np.linalg.solve(recent.T @ recent + 0.3 * np.eye(4), recent.T @ (recent @ theta - rewards[-25:]))
    assert [policy.audit(row)[0].error for row in np.eye(4)] == pytest.approx(beta)


def test_an_outlier_reaches_the_auditor_and_not_the_expert():
    rows, rewards = history(rounds=100)
    policy = trained("denband-lcb", rows, rewards, noise=0.05, window=200)
    (before,) = experts(policy)
    policy.learn(rows[:1], rewards[:1] + 1)
    (after,) = experts(policy)
    assert [after[part]["count"] - before[part]["count"] for part in ("model", "auditor")] == [0, 1]


@both
def test_a_rejected_expert_returns_when_its_taste_does(name):
    rows, rewards = history()
    sensitive = rows[np.abs(rewards).argmax()]
    admitted = [0 in [a.expert for a in trained(name, rows[:n], rewards[:n]).audit(sensitive)] for n in (200, 400, 600)]
    assert admitted == [True, False, True]


def test_the_variants_combine_admissible_experts_differently():
    rows, rewards = history(rounds=500)
    for name, shares in (("denband-lcb", [0, 1]), ("denband-avg", [0.5, 0.5])):
        policy = trained(name, rows, rewards)
        row = next(row for row in rows if len(policy.audit(row)) == 2)
        assert sorted(audit.weight for audit in policy.audit(row)) == shares
        assert policy.score(row[None])[0][0] == pytest.approx(sum(a.weight * a.mean for a in policy.audit(row)))


def test_an_arm_with_no_admissible_expert_is_scored_blank_and_creates_one_only_when_learned():
    rows, rewards = history(rounds=200)
    policy, row = trained("denband-lcb", rows, rewards), rows[:1]
    while policy.audit(row[0]):
        policy.learn(row, rewards[:1] + 1)
    mean, width = policy.score(row)
    assert (mean[0], policy.changes) == (0, 0)
    assert width[0] > 0.3
    policy.learn(row, rewards[:1] + 1)
    assert [(expert.id, expert.learned) for expert in policy.experts()][1:] == [(1, 1)]


@both
@pytest.mark.parametrize(("value", "parameters"), [(1, {}), (5, {}), (1, {"noise": 0.05, "window": 50})])
def test_every_rare_click_is_learned_and_none_is_a_change(name, value, parameters):
    rng = np.random.default_rng(0)
    rows = np.c_[np.ones(5_000), directions(rng, 5_000, 3)]
    clicks = value * (rng.random(5_000) < rows @ [0.05, 0.04, 0, 0]) * 1.0
    (expert,) = experts(trained(name, rows, clicks, **parameters))
    assert Ridge.from_state(expert["model"]).moment[0] == clicks.sum()


@both
def test_clicks_give_less_than_half_the_regret_of_chance(name):
    arms = np.c_[np.ones(50), directions(np.random.default_rng(0), 50, 3)]
    assert regret(Bandit(name, seed=0), arms, arms @ [0.05, 0.045, 0, 0], 8_000, clicks=True) < 0.5


@both
def test_the_ensemble_is_bounded(name):
    rng = np.random.default_rng(0)
    rows = directions(rng, 1_500, 4)
    rewards = np.vecdot(rows, np.repeat(directions(rng, 15, 4), 100, axis=0)) + 0.02 * rng.standard_normal(1_500)
    policy = trained(name, rows, rewards, experts=3)
    assert len(policy.experts()) == 3
    assert policy.changes > 8

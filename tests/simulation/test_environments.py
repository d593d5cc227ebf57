import numpy as np
import pytest

from denband import InvalidInputError
from denband.simulation.environments import Setting
from denband.simulation.players import UniformRandom, play, regrets


def test_a_seed_repeats_and_no_arm_is_offered_twice():
    first, again, other = (Setting(rounds=50, arms=12).draw(seed) for seed in (0, 0, 1))
    assert np.array_equal(first.rewards, again.rewards)
    assert not np.array_equal(first.rewards, other.rewards)
    assert all(len(set(offer)) == 10 for offer in first.offers)


def test_abrupt_changes_are_as_large_as_asked():
    scenario = Setting(gap=0.7, share=0.2).draw(0)
    assert scenario.changes == (200, 400, 600, 800)
    assert ((abs(np.diff(scenario.tastes, axis=0) @ scenario.pool.T) > 0.7).mean(axis=1) >= 0.2).all()
    for now in (199, 200):
        assert scenario.means[now] == pytest.approx(scenario.pool[scenario.offers[now]] @ scenario.tastes[now // 200])
    assert (scenario.rewards - scenario.means).std() == pytest.approx(0.05, rel=0.05)


def test_the_printed_share_of_table_1_cannot_be_met():
    with pytest.raises(InvalidInputError, match="share"):
        Setting(gap=0.7, share=0.8).draw(0)


def test_recurring_tastes_come_back_but_never_twice_in_a_row():
    tastes = Setting("recurring", period=50).draw(0).tastes
    assert len(np.unique(tastes, axis=0)) == 3
    assert np.diff(tastes, axis=0).any(axis=1).all()


def test_a_partial_change_leaves_three_quarters_of_the_arms_alone():
    scenario = Setting("partial").draw(0)
    assert ((np.diff(scenario.tastes, axis=0) @ scenario.pool.T == 0).mean(axis=1) == 0.75).all()


def test_drift_goes_far_in_small_steps():
    scenario = Setting("drift", arms=10).draw(0)
    by_arm = np.take_along_axis(scenario.means, scenario.offers.argsort(axis=1), axis=1)
    assert scenario.changes == ()
    assert abs(np.diff(by_arm, axis=0)).max() < 0.02
    assert np.ptp(by_arm, axis=0).mean() > 0.5


@pytest.mark.parametrize("rate", [0.05, 0.9])
def test_clicks_come_at_the_rate_asked_for(rate):
    scenario = Setting("none", rounds=2_000, click_rate=rate).draw(0)
    assert set(scenario.rewards.flat) == {0, 1}
    assert scenario.rewards.mean() == pytest.approx(rate, abs=0.01)
    assert scenario.means == pytest.approx(scenario.pool[scenario.offers] @ scenario.tastes[0])


def test_a_delayed_reward_arrives_late_with_its_own_arm():
    scenario, learned = Setting(rounds=20, delay=5).draw(0), []
    player = UniformRandom(scenario, 0)
    player.learn = lambda arm, reward: learned.append((arm, reward))
    picks = list(play(player, scenario))
    assert learned == [(scenario.offers[now, picks[now]], scenario.rewards[now, picks[now]]) for now in range(15)]


def test_the_best_picks_have_no_regret():
    scenario = Setting(rounds=50).draw(0)
    assert scenario.regrets(scenario.means.argmax(axis=1)).sum() == 0
    assert regrets(UniformRandom(scenario, 0), scenario).sum() > 10

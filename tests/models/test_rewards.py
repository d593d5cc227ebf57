"""Rewards of every kind are learned from ids, and none shuts a good arm out."""

import numpy as np
import pytest

from denband.features.offer import Offer
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.registry import DEFAULT_POLICY


class Game:
    """Ids with no context, of which the first is the best."""

    def __init__(self, seed, arms):
        self.rng, self.model = np.random.default_rng(seed), new_model(DEFAULT_POLICY, {})
        self.offer = Offer([f"arm{arm}" for arm in range(arms)])

    def tell(self, arm, rewards):
        self.model.learn([Observation.of(self.offer, arm, 0, float(reward)) for reward in rewards])

    def play(self, rounds, draw, batch=5):
        """The share of rounds that showed the best arm."""
        shown = []
        for _ in range(rounds // batch):
            scores = self.model.view().score(self.offer)[0]
            shown.append(self.rng.choice(np.flatnonzero(scores == scores.max())))
            self.tell(shown[-1], [draw(self.rng, shown[-1]) for _ in range(batch)])
        return np.mean(np.array(shown) == 0)


def clicks(*rates):
    return lambda rng, arm: rng.random() < rates[arm]


KINDS = {
    "stars": lambda rng, arm: 1 + rng.binomial(4, [0.8, 0.7, 0.6, 0.5][arm]),
    "far above zero": lambda rng, arm: rng.normal(5_100 - 50 * arm, 100),
    "far below zero": lambda rng, arm: rng.normal(-800 - 5 * arm, 10),
    "tiny": lambda rng, arm: 1e-9 * (rng.random() < 0.4 - 0.1 * arm),
    "mostly the highest": lambda rng, arm: rng.random() < 0.97 - 0.06 * arm,
    "costs": lambda rng, arm: -rng.exponential(1 + arm),
    "heavy tails": lambda rng, arm: rng.standard_t(2.5) - 0.7 * arm,
    "exact": lambda rng, arm: 7.5 - arm,
    "almost exact": lambda rng, arm: rng.normal(7.5 - arm, 0.05),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_best_arm_is_found(kind):
    shares = []
    for seed in range(5):
        game = Game(seed, 4)
        game.play(1_500, KINDS[kind])
        shares.append(game.play(500, KINDS[kind]))
        assert not game.model.announcements.change_points
    assert np.mean(shares) > 0.8


@pytest.mark.parametrize("kind", ["stars", "far above zero", "exact"])
def test_means_are_in_the_rewards_own_unit(kind):
    game = Game(0, 4)
    rewards = [[KINDS[kind](game.rng, arm) for arm in range(4)] for _ in range(400)]
    for row in rewards:
        for arm, reward in enumerate(row):
            game.tell(arm, [reward])
    true = np.mean(rewards, 0)
    np.testing.assert_allclose(game.model.view().score(game.offer)[1], true, atol=0.12 * np.ptp(true))


@pytest.mark.parametrize("order", [80, 300, 10_000])
def test_rare_orders_outweigh_frequent_clicks(order):
    def draw(rng, arm):
        return order * (rng.random() < (0.02, 0.002)[arm]) + (rng.random() < (0.1, 0.3)[arm])

    shares = []
    for seed in range(4):
        game = Game(seed, 2)
        for turn in range(600):
            game.tell(turn % 2, [draw(game.rng, turn % 2)])
        shares.append(game.play(2_000, draw, batch=20))
    assert np.mean(shares) > 0.8


def test_ten_fake_clicks_on_the_worst_arm_do_no_lasting_harm():
    honest = clicks(0.1, *np.linspace(0.06, 0.02, 9))
    shares = []
    for seed in range(5):
        game = Game(seed, 10)
        game.play(4_000, honest, batch=20)
        game.tell(9, [1] * 10)
        game.play(1_500, honest, batch=20)
        shares.append(game.play(500, honest, batch=20))
    assert np.median(shares) > 0.8


@pytest.mark.parametrize("broken", [0, 1])
def test_a_broken_tracker_leaves_tastes_as_they_were(broken):
    honest, shares = clicks(0.12, 0.05, 0.04, 0.03), []
    for seed in range(4):
        game = Game(seed, 4)
        game.play(4_000, honest, batch=20)
        game.play(2_000, lambda rng, arm: broken, batch=20)
        game.play(200, honest)
        shares.append(game.play(300, honest))
        assert not game.model.announcements.change_points
    # Any 300 pages may fall in a lucky trial of another arm.
    assert sorted(shares)[1] > 0.9


def test_an_arm_that_began_with_many_misses_is_tried_again():
    game = Game(0, 3)
    game.tell(0, [0] * 60)
    game.play(6_000, clicks(0.12, 0.05, 0.05), batch=20)
    assert game.play(1_000, clicks(0.12, 0.05, 0.05), batch=20) > 0.8


@pytest.mark.parametrize("tiny", [1e-28, 1e-200])
def test_a_tiny_first_reward_does_no_harm(tiny):
    game = Game(0, 3)
    game.tell(1, [0, 0, tiny])
    game.play(600, clicks(0.5, 0.2, 0.1))
    assert game.play(300, clicks(0.5, 0.2, 0.1)) > 0.8


def test_rewards_that_come_in_a_far_smaller_unit_are_learned():
    game = Game(0, 4)
    game.play(1_000, lambda rng, arm: rng.normal(1_000 * (1 + arm), 500))
    game.play(600, lambda rng, arm: rng.normal(4 - arm, 0.5))
    assert game.play(300, lambda rng, arm: rng.normal(4 - arm, 0.5)) > 0.8

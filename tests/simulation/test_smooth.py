import numpy as np
import pytest

from denband import Bandit
from denband.simulation.baselines.rexp3 import rexp3
from denband.simulation.curves import hard_instance, sinusoid
from denband.simulation.experiments.smooth import holder
from denband.simulation.lab import Lab
from denband.simulation.one_armed import Instance, play_budgeted, play_policy


def largest_derivative(curve, order, steps):
    return abs(np.diff(curve(np.linspace(0, 1, steps + 1)), order)).max() * steps**order


@pytest.mark.parametrize("smoothness", [1, 2, 3, 4, 5])
def test_hard_instances_are_exactly_as_smooth_as_claimed(smoothness):
    curve = hard_instance(np.random.default_rng(0), 3 ** (2 * smoothness + 1), smoothness)
    # The function and its derivative of order β − 1 are 1-Lipschitz, and the second bound is nearly reached.
    assert largest_derivative(curve, 1, 1_000) <= 1 + 1e-9
    assert 0.6 < largest_derivative(curve, smoothness, 1_000) <= 1 + 1e-3
    # The next derivative does not exist: its estimate grows as the grid is refined.
    assert largest_derivative(curve, smoothness + 1, 1_000) > 3 * largest_derivative(curve, smoothness + 1, 250)


@pytest.mark.parametrize("smoothness", [1, 2, 3])
def test_regret_on_hard_instances_grows_as_the_lower_bound_does(smoothness):
    report = holder(Lab(seeds=30), smoothness, longest=2**18)
    (slope,) = report.data["slopes"].values()
    assert slope == pytest.approx(report.data["lower_bound_slope"], abs=0.06)


def instance(horizon, gain, seed=0):
    rng = np.random.default_rng(seed)
    curve = sinusoid(rng, horizon)
    return Instance.draw(lambda time: gain * curve(time), horizon, rng)


@pytest.mark.parametrize("smoothness", [1, 2])
def test_playing_in_chunks_equals_playing_round_by_round(smoothness):
    world = instance(2**12, gain=10)
    bandit, played = Bandit("budgeted-exploration", horizon=2**12, smoothness=smoothness, noise=1, baseline=0), []
    for wins in world.wins.T:
        played.append(arm := bandit.choose([[0], [1]]).index)
        bandit.learn([arm], 1 if wins[arm] else -1)
    assert 0.2 < np.mean(played) < 0.95
    assert play_budgeted(world, smoothness=smoothness).tolist() == played


def test_regret_is_counted_against_the_better_arm_of_each_round():
    world = instance(2**16, gain=1)
    best = np.repeat(world.means > 0, 4)
    assert world.regret(best) == pytest.approx(0, abs=1e-9)
    assert world.regret(~best) == pytest.approx(4 * abs(world.means).sum())


def test_rexp3_follows_a_strong_signal():
    world, rng = instance(2**16, gain=40), np.random.default_rng(1)
    chance = world.regret(rng.random(2**16) < 0.5)
    assert world.regret(rexp3(world.wins, abs(np.diff(world.means)).sum() / 2, rng)) < 0.7 * chance


def test_the_default_policy_follows_a_strong_signal():
    def share_of_chance(seed):
        world, rng = instance(2**16, gain=40, seed=seed), np.random.default_rng(1)
        return world.regret(play_policy(world, "denband-auto", rng)) / world.regret(rng.random(2**16) < 0.5)

    # One run may miss a whole rise of the arm that it has left.
    assert np.median([share_of_chance(seed) for seed in range(5)]) < 0.5

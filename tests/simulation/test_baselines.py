import numpy as np
import pytest

from denband.simulation.environments import Setting
from denband.simulation.lab import FIRST_TUNING_SEED, Lab
from denband.simulation.players import regrets
from denband.simulation.registry import ALGORITHMS, search

SUITED_TO_SIX_ARMS = {
    "wmducb1": {"alpha": 0.3},
    "meta-bandit": {"alpha": 0.3, "threshold": 3},
    "discounted-linucb": {"alpha": 1, "memory": 50},
}


def run(name, scenario, **parameters):
    make, grid = ALGORITHMS[name]
    player = make(scenario, 0, **{key: values[0] for key, values in grid.items()} | parameters)
    return player, regrets(player, scenario)


@pytest.mark.parametrize(
    "name",
    [
        "dlinucb",
        "adts",
        "wmducb1",
        "meta-bandit",
        "discounted-linucb",
        "oracle-restart",
        "oracle-reuse",
        "vowpal-wabbit",
    ],
)
def test_each_baseline_recovers_from_a_change(name):
    scenario = Setting(rounds=1_600, period=1_000, arms=6, offered=6, features=3, gap=1, share=0.5).draw(0)
    chance = run("random", scenario)[1]
    lost = run(name, scenario, **SUITED_TO_SIX_ARMS.get(name, {}))[1]
    for rounds in (slice(700, 1_000), slice(1_300, 1_600)):
        assert lost[rounds].sum() < 0.25 * chance[rounds].sum()


def test_discounted_linucb_is_a_weighted_ridge_fit():
    scenario = Setting(rounds=40, offered=1).draw(0)
    rows, weights = scenario.pool[scenario.offers[:, 0]], 0.9 ** np.arange(40)[::-1]
    direct = np.linalg.solve(rows.T * weights @ rows + 0.1 * np.eye(10), rows.T * weights @ scenario.rewards[:, 0])
    assert run("discounted-linucb", scenario, memory=10)[0].model.theta == pytest.approx(direct)


def test_reuse_beats_restarting_when_tastes_recur():
    scenario = Setting("recurring", period=100).draw(0)
    assert run("oracle-reuse", scenario)[1].sum() < 0.6 * run("oracle-restart", scenario)[1].sum()


def test_the_search_follows_a_valley_across_parameters():
    grid = {"a": range(6), "b": range(6)}
    assert search(grid, lambda p: (p["a"] - p["b"]) ** 2 + 3 * (p["b"] - 5) ** 2) == {"a": 5, "b": 5}


def test_tuning_never_sees_the_seeds_that_are_reported():
    drawn = []

    class Watched(Setting):
        def draw(self, seed):
            drawn.append(seed)
            return Setting(rounds=30).draw(seed)

    lab = Lab(tuning={})
    assert lab.tuned(Watched(), "oracle-restart", {}) == lab.tuned(Watched(), "oracle-restart", {})
    assert drawn == list(range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + 4))

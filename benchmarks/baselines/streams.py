"""The peers on the streams. Each takes a scenario, a seed and its settings, and returns its picks."""

from collections.abc import Callable
from functools import partial

import numpy as np
from bayesianbandits import NormalRegressor, StabilizedForgetting

from denband.simulation.baselines.linear import DiscountedLinUCB
from denband.simulation.baselines.vowpal_wabbit import VowpalWabbit
from denband.simulation.environments import Indices, Scenario
from denband.simulation.players import Player, play


class ForgetfulThompson(Player):
    """Thompson sampling from bayesianbandits, with stabilised forgetting. It is told the noise level."""

    def __init__(self, scenario: Scenario, seed: int, rate: float) -> None:
        super().__init__(scenario, seed)
        forgetting = StabilizedForgetting(rate)
        self.model = NormalRegressor(alpha=1, beta=self.noise**-2, forgetting=forgetting, random_state=self.rng)

    def choose(self, offer: Indices) -> int:
        return int(self.model.sample(self.pool[offer]).argmax())

    def learn(self, arm: int, reward: float) -> None:
        self.model.partial_fit(self.pool[arm][None], np.array([reward]))


def _picks(player: Callable[..., Player], scenario: Scenario, seed: int, **settings: float) -> Indices:
    return np.fromiter(play(player(scenario, seed, **settings), scenario), np.int64)


PEERS = {
    "vowpal-wabbit": (
        partial(_picks, VowpalWabbit),
        [
            # Its default, and then SquareCB with a decaying or a constant learning rate.
            {"gamma": 0, "rate": 0.5, "decay": 0.5},
            {"gamma": 10, "rate": 0.5, "decay": 0.5},
            {"gamma": 1_000, "rate": 0.5, "decay": 0.5},
            {"gamma": 1_000, "rate": 0.5, "decay": 0},
            {"gamma": 1_000, "rate": 0.1, "decay": 0},
            {"gamma": 1_000, "rate": 0.01, "decay": 0},
            {"gamma": 100, "rate": 0.001, "decay": 0},
        ],
    ),
    "bayesianbandits": (
        partial(_picks, ForgetfulThompson),
        [{"rate": rate} for rate in (0.8, 0.9, 0.97, 0.99, 0.999, 1)],
    ),
    "discounted-linucb": (
        partial(_picks, DiscountedLinUCB),
        [
            {"memory": memory, "alpha": alpha, "ridge": ridge}
            for memory in (5, 10, 20, 50, 100, 150, 200, 300, 1e3, 3e3, 1e4, 1e9)
            for alpha, ridge in ((0.1, 0.1), (0.3, 0.1), (0.1, 1), (0.3, 1))
        ],
    ),
}

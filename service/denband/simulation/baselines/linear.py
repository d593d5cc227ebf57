"""The textbook LinUCB from which the contextual baselines are built, and its discounted form."""

import numpy as np

from denband.policies.policy import Floats
from denband.policies.ridge import Ridge, leverages
from denband.simulation.environments import Indices, Scenario
from denband.simulation.players import Player


class LinearPlayer(Player):
    """Arms are offered in random order, so the first of a tie is a random one."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float) -> None:
        super().__init__(scenario, seed)
        self.alpha, self.penalty = alpha, np.full(self.pool.shape[1], float(ridge))

    def bounds(self, model: Ridge, rows: Floats) -> tuple[Floats, Floats]:
        return rows @ model.theta, self.alpha * np.sqrt(leverages(rows, model.inverse))

    def best(self, model: Ridge, offer: Indices) -> int:
        return int(np.add(*self.bounds(model, self.pool[offer])).argmax())


class DiscountedLinUCB(LinearPlayer):
    """LinUCB in which a reward's weight shrinks by 1/memory each round. The ridge does not shrink."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float, memory: float) -> None:
        super().__init__(scenario, seed, alpha, ridge)
        self.model, self.discount = Ridge(self.penalty), 1 - 1 / memory

    def choose(self, offer: Indices) -> int:
        return self.best(self.model, offer)

    def learn(self, arm: int, reward: float) -> None:
        model, row = self.model, self.pool[arm]
        model.gram = self.discount * model.gram + row[:, None] * row
        model.moment = self.discount * model.moment + reward * row
        model.inverse = np.linalg.inv(model.gram + np.diag(self.penalty))
        model.theta = model.inverse @ model.moment

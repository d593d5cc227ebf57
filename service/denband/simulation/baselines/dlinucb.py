"""dLinUCB: Wu, Iyer and Wang, "Learning Contextual Bandits in a Non-stationary Environment"."""

from collections import deque
from math import log, sqrt

from denband.policies.ridge import Ridge
from denband.simulation.baselines.linear import LinearPlayer
from denband.simulation.environments import Indices, Scenario

DROP_RATE, TRUST_RATE, DOUBT = 0.01, 0.002, 0.1  # δ₁, δ̃₁ and δ₂


class Learner:
    def __init__(self, model: Ridge, window: int) -> None:
        self.model = model
        self.misses: deque[bool] = deque(maxlen=window)
        self.rate, self.margin = 0.0, 1.0

    def record(self, missed: bool) -> None:
        self.misses.append(missed)
        self.rate = sum(self.misses) / len(self.misses)
        self.margin = sqrt(log(1 / DOUBT) / (2 * len(self.misses)))


class DLinUCB(LinearPlayer):
    """A pool of LinUCB models. Each is judged by how often a reward misses its bound by over `slack`·σ."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float, window: int, slack: float) -> None:
        super().__init__(scenario, seed, alpha, ridge)
        self.window, self.allowance = int(window), slack * self.noise
        self.learners = [Learner(Ridge(self.penalty), self.window)]

    def choose(self, offer: Indices) -> int:
        optimism = sqrt(log(self.window))
        return self.best(min(self.learners, key=lambda each: each.rate - optimism * each.margin).model, offer)

    def learn(self, arm: int, reward: float) -> None:
        row = self.pool[arm]
        for learner in self.learners:
            mean, width = self.bounds(learner.model, row)
            missed = bool(abs(mean - reward) > width + self.allowance)
            learner.record(missed)
            if not missed:
                learner.model.learn(row, reward)
        self.learners = [each for each in self.learners if each.rate <= DROP_RATE + each.margin]
        if not any(each.rate <= TRUST_RATE + each.margin for each in self.learners):
            self.learners.append(Learner(Ridge(self.penalty), self.window))

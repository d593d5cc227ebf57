"""The DenBand paper's two baselines that know arms only by identity. Both follow summaries, not the originals."""

import numpy as np

from denband.simulation.environments import Indices, Scenario
from denband.simulation.players import Player


class UCB1:
    """An untried arm scores as one with mean 0 and one pull. Otherwise a large pool would allow only exploring."""

    def __init__(self, arms: int, alpha: float) -> None:
        self.pulls, self.sums, self.rounds, self.alpha = np.zeros(arms), np.zeros(arms), 0, alpha

    def choose(self, offer: Indices) -> int:
        pulls = np.maximum(self.pulls[offer], 1)
        return int((self.sums[offer] / pulls + self.alpha * np.sqrt(2 * np.log(self.rounds + 2) / pulls)).argmax())

    def learn(self, arm: int, reward: float) -> None:
        self.pulls[arm] += 1
        self.sums[arm] += reward
        self.rounds += 1


class WindowedMeanShift(Player):
    """WMDUCB1 (Yu and Mannor): restart when an arm's mean in one block is far from its mean in an earlier one."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, window: int, threshold: float) -> None:
        super().__init__(scenario, seed)
        self.alpha, self.window, self.threshold = alpha, window, threshold
        self._restart()

    def choose(self, offer: Indices) -> int:
        return self.learner.choose(offer)

    def learn(self, arm: int, reward: float) -> None:
        self.learner.learn(arm, reward)
        self.block.setdefault(arm, []).append(reward)
        if self.learner.rounds % self.window == 0:
            means = {arm: sum(rewards) / len(rewards) for arm, rewards in self.block.items()}
            self.block.clear()
            if any(abs(mean - self.earlier.setdefault(arm, mean)) > self.threshold for arm, mean in means.items()):
                self._restart()

    def _restart(self) -> None:
        self.learner = UCB1(len(self.pool), self.alpha)
        self.block: dict[int, list[float]] = {}
        self.earlier: dict[int, float] = {}


class MetaBandit(Player):
    """Hartland and others: on a Page-Hinkley alarm, a two-armed bandit tries the old learner against a fresh one.

    The best arm is seldom on offer, so the test watches each shown arm's shortfall from its own mean.
    """

    def __init__(self, scenario: Scenario, seed: int, alpha: float, window: int, threshold: float) -> None:
        super().__init__(scenario, seed)
        self.alpha, self.window, self.threshold = alpha, window, threshold
        self.learners = [UCB1(len(self.pool), alpha)]
        self.referee, self.playing, self.shortfall = UCB1(2, alpha), 0, 0.0

    def choose(self, offer: Indices) -> int:
        self.playing = self.referee.choose(np.arange(len(self.learners)))
        return self.learners[self.playing].choose(offer)

    def learn(self, arm: int, reward: float) -> None:
        old = self.learners[0]
        if old.pulls[arm]:
            self.shortfall = max(0.0, self.shortfall + old.sums[arm] / old.pulls[arm] - reward - self.noise / 10)
        for learner in self.learners:
            learner.learn(arm, reward)
        if len(self.learners) == 2:
            self.referee.learn(self.playing, reward)
            if self.referee.rounds == self.window:
                self.learners, self.shortfall = [self.learners[int(self.referee.pulls.argmax())]], 0.0
        elif self.shortfall > self.threshold:
            self.learners.append(UCB1(len(self.pool), self.alpha))
            self.referee = UCB1(2, self.alpha)

"""AdTS: Hariri, Mobasher and Burke, "Adapting to User Preference Changes in Interactive Recommendation"."""

from collections import deque

import numpy as np

from denband.policies.policy import Floats
from denband.policies.ridge import Ridge
from denband.simulation.baselines.linear import LinearPlayer
from denband.simulation.environments import Indices, Scenario

SHUFFLES = 100
MOST_DISTANCES = 100


class AdaptiveThompson(LinearPlayer):
    """Linear Thompson sampling, restarted when the distance between fits to two adjacent windows shifts."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float, window: int, interval: int) -> None:
        super().__init__(scenario, seed, alpha, ridge)
        self.window, self.interval = int(window), int(interval)
        self.recent: deque[tuple[int, float]] = deque(maxlen=2 * self.window)
        self.distances: deque[float] = deque(maxlen=MOST_DISTANCES)
        self.model = Ridge(self.penalty)

    def choose(self, offer: Indices) -> int:
        draw = np.linalg.cholesky(self.model.inverse) @ self.rng.standard_normal(len(self.penalty))
        return int((self.pool[offer] @ (self.model.theta + self.alpha * draw)).argmax())

    def learn(self, arm: int, reward: float) -> None:
        self.model.learn(self.pool[arm], reward)
        self.recent.append((arm, reward))
        if len(self.recent) < 2 * self.window or self.model.count % self.interval:
            return
        self.distances.append(self._distance())
        if self._shifted():
            self.model = Ridge(self.penalty)
            self.recent.clear()
            self.distances.clear()

    def _distance(self) -> float:
        arms, rewards = (np.array(column).reshape(2, -1) for column in zip(*self.recent, strict=True))
        rows = self.pool[arms]
        inverses = np.linalg.inv(rows.mT @ rows + np.diag(self.penalty))
        older, newer = (inverses @ rows.mT @ rewards[..., None])[..., 0]
        return float(np.sqrt((newer - older) @ np.linalg.solve(inverses.mean(axis=0), newer - older)))

    def _shifted(self) -> bool:
        centred = np.array(self.distances) - np.mean(self.distances)
        shuffled = self.rng.permuted(np.tile(centred, (SHUFFLES, 1)), axis=1)
        return bool(np.mean(_cusum_range(centred) > _cusum_range(shuffled) + 1e-12) > 0.95)


def _cusum_range(centred: Floats) -> Floats:
    spread: Floats = np.ptp(centred.cumsum(axis=-1), axis=-1)
    return spread

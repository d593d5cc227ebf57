"""What an experiment needs of an algorithm, and the loop that plays one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from denband.library.bandit import Bandit
from denband.policies.policy import Floats
from denband.simulation.environments import Indices, Scenario


class Player(ABC):
    """Arms are rows of the scenario's pool. Only the oracles look at more than the pool and the noise level."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.pool, self.noise = scenario.pool, scenario.noise
        # A stream of its own: the scenario was drawn from the same seed.
        self.rng = np.random.default_rng([seed, 1])

    @abstractmethod
    def choose(self, offer: Indices) -> int:
        """A position in the offer."""

    @abstractmethod
    def learn(self, arm: int, reward: float) -> None: ...


class ServedPolicy(Player):
    """One of the served policies, through the public `Bandit`."""

    def __init__(self, scenario: Scenario, seed: int, policy: str, **parameters: float) -> None:
        super().__init__(scenario, seed)
        self.bandit = Bandit(policy, seed, **parameters)

    def choose(self, offer: Indices) -> int:
        return self.bandit.choose(self.pool[offer]).index

    def learn(self, arm: int, reward: float) -> None:
        self.bandit.learn(self.pool[arm], reward)


class UniformRandom(Player):
    def choose(self, offer: Indices) -> int:
        return int(self.rng.integers(len(offer)))

    def learn(self, arm: int, reward: float) -> None:
        """Random choice learns nothing."""


def play(player: Player, scenario: Scenario) -> Iterator[int]:
    """Yields each round's pick, once the reward that falls due in that round has been learned."""
    picks: list[int] = []
    for offer in scenario.offers:
        picks.append(player.choose(offer))
        if (due := len(picks) - 1 - scenario.delay) >= 0:
            player.learn(int(scenario.offers[due, picks[due]]), float(scenario.rewards[due, picks[due]]))
        yield picks[-1]


def regrets(player: Player, scenario: Scenario) -> Floats:
    return scenario.regrets(np.fromiter(play(player, scenario), np.int64))

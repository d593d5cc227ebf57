"""Vowpal Wabbit's contextual bandit with action-dependent features. The package is optional."""

from collections import deque

import numpy as np

from denband.simulation.environments import Indices, Scenario
from denband.simulation.players import Player


class VowpalWabbit(Player):
    """`--cb_explore_adf`, with its defaults when `gamma` is 0 and with SquareCB otherwise."""

    def __init__(self, scenario: Scenario, seed: int, gamma: float, rate: float, decay: float) -> None:
        super().__init__(scenario, seed)
        from vowpalwabbit import Workspace

        exploration = f"--squarecb --gamma_scale {gamma}" if gamma else ""
        self.model = Workspace(f"--cb_explore_adf --quiet {exploration} -l {rate} --power_t {decay}")
        self.lines = ["| " + " ".join(f"f{i}:{value:.6g}" for i, value in enumerate(row) if value) for row in self.pool]
        self.waiting: deque[tuple[list[str], int, float]] = deque()

    def choose(self, offer: Indices) -> int:
        lines = [self.lines[arm] for arm in offer]
        chances = np.array(self.model.predict(lines))
        totals = chances.cumsum()
        pick = int(totals.searchsorted(self.rng.random() * totals[-1]))
        self.waiting.append((lines, pick, chances[pick]))
        return pick

    def learn(self, arm: int, reward: float) -> None:
        lines, pick, chance = self.waiting.popleft()
        lines[pick] = f"0:{-reward}:{chance} {lines[pick]}"
        self.model.learn(lines)

"""Rexp3 on two arms: Besbes, Gur and Zeevi, "Stochastic Multi-Armed-Bandit Problem with Non-stationary Rewards"."""

from math import ceil, e, exp, log, sqrt

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled


def rexp3(wins: NDArray[np.bool_], variation: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Whether each round played arm 1. `wins` is (2, T), and `variation` bounds how far a chance of winning travels."""
    rounds = wins.shape[1]
    batch = ceil((2 * log(2)) ** (1 / 3) * (rounds / max(variation, 1 / rounds)) ** (2 / 3))
    gamma = min(1.0, sqrt(2 * log(2) / ((e - 1) * batch)))
    batches = (wins[:, start : start + batch].copy() for start in range(0, rounds, batch))
    return np.concatenate([_exp3(part, rng.random((part.shape[1],)), gamma) for part in batches])


@compiled()
def _exp3(wins: NDArray[np.bool_], draws: NDArray[np.float64], gamma: float) -> NDArray[np.bool_]:
    played = np.zeros(len(draws), np.bool_)
    lead, chance = 0.0, 0.5  # arm 1's log-weight minus arm 0's, and its chance of being played
    for now in range(len(draws)):
        played[now] = draws[now] < chance
        if wins[int(played[now]), now]:
            lead += gamma / 2 / (chance if played[now] else chance - 1)
            chance = (1 - gamma) / (1 + exp(min(-lead, 700.0))) + gamma / 2
    return played

"""Millions of ±1 rewards from a static and a changing arm, played in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from denband.policies.budgeted_exploration import BudgetedExploration
from denband.policies.policy import Floats
from denband.policies.registry import policy_named
from denband.simulation.curves import Curve

Flags = NDArray[np.bool_]

CHUNK = 2**16
# The curve is sampled this often over the horizon, and held in between.
SAMPLES = 2**14
# Other policies choose from a copy that is refreshed this often, as they do in the service.
REFRESH = 128


class Instance(NamedTuple):
    means: Floats  # the changing arm's, for each equal share of the horizon
    wins: Flags  # (2, T): whether the static and the changing arm would give +1

    @classmethod
    def draw(cls, curve: Curve, horizon: int, rng: Generator) -> "Instance":
        """The horizon is a power of two."""
        samples = min(SAMPLES, horizon)
        means = curve((np.arange(samples) + 0.5) / samples)
        # Only one arm is seen in a round, so both can share a draw.
        draws = rng.random((samples, horizon // samples), np.float32)
        return cls(means, np.array([draws < 0.5, draws < (1 + means[:, None]) / 2]).reshape(2, horizon))

    def rewards(self, arm: int, rounds: slice) -> Floats:
        return self.wins[arm, rounds] * 2.0 - 1

    def regret(self, played: Flags) -> float:
        """`played` is true in the rounds that went to the changing arm."""
        by_sample = played.reshape(len(self.means), -1)
        return float(self.means.clip(min=0).sum() * by_sample.shape[1] - self.means @ by_sample.sum(axis=1))


def play_budgeted(instance: Instance, **parameters: float) -> Flags:
    """What the one-armed policy would play round by round.

    Rewards that come after an arm is dropped do not bring it back. So the policy can be fed the changing
    arm's rewards a chunk at a time, and then be asked how many of them it wanted.
    """
    horizon = instance.wins.shape[1]
    policy = BudgetedExploration(1, horizon=horizon, noise=1, baseline=0, **parameters)
    played, changing = np.zeros(horizon, bool), np.ones(1)
    for start in range(0, horizon, policy.epoch):
        # The last reward of an epoch wipes the tally, and comes too late to matter to any choice.
        last, arm = min(start + policy.epoch, horizon) - 1, 1
        for rounds in _chunks(start, last, min(CHUNK, policy.epoch // 8 + 1)):
            policy.learn(np.full((rounds.stop - rounds.start, 1), float(arm)), instance.rewards(arm, rounds))
            arm = int(policy.score(changing[None])[1][0] > 0)  # a dropped arm has no width
        played[start : start + policy.explored(changing)] = True
        played[last] = arm
        policy.learn(np.full((1, 1), float(arm)), instance.rewards(arm, slice(last, last + 1)))
    return played


def play_policy(instance: Instance, name: str, rng: Generator) -> Flags:
    """A contextual policy with its defaults, which knows the two arms by identity."""
    policy, arms = policy_named(name)(2), np.eye(2)
    played = np.zeros(instance.wins.shape[1], bool)
    for rounds in _chunks(0, len(played), REFRESH):
        static, changing = np.add(*policy.score(arms))
        arm = int(rng.integers(2) if static == changing else changing > static)
        played[rounds] = arm
        policy.learn(np.tile(arms[arm], (rounds.stop - rounds.start, 1)), instance.rewards(arm, rounds))
    return played


def _chunks(start: int, end: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, end)) for first in range(start, end, size))

"""The peers on the simulated front ends, whose candidates are ids from "0" up."""

import numpy as np
from scipy.linalg.blas import dger

from denband.policies.policy import Floats


class Thompson:
    """Thompson sampling with a Beta(1, 1) prior for each id."""

    def __init__(self, seed: int, arms: int) -> None:
        self._rng, self._counts = np.random.default_rng(seed), np.ones((arms, 2))

    def choose(self, candidates: list[str], context: None, count: int = 1) -> list[int]:
        arms = np.array(candidates, int)
        best = int(self._rng.beta(self._counts[arms, 1], self._counts[arms, 0]).argmax())
        self._shown = arms[best]
        return [best]

    def learn(self, rewards: list[float]) -> None:
        self._counts[self._shown, int(rewards[0])] += 1


class FullLinUCB:
    """Textbook LinUCB on every coordinate of a catalogue's vectors."""

    def __init__(self, vectors: Floats, alpha: float, ridge: float) -> None:
        self._vectors, self._alpha = vectors, alpha
        self._inverse = np.eye(vectors.shape[1]) / ridge
        self._means, self._leverages = np.zeros(len(vectors)), (vectors**2).sum(1) / ridge

    def choose(self, candidates: list[str], context: None, count: int = 1) -> list[int]:
        arms = np.array(candidates, int)
        best = int((self._means[arms] + self._alpha * np.sqrt(self._leverages[arms])).argmax())
        self._shown = arms[best]
        return [best]

    def learn(self, rewards: list[float]) -> None:
        gain = self._inverse @ self._vectors[self._shown]
        shared, spread = self._vectors @ gain, 1 + self._leverages[self._shown]
        self._means += shared * (rewards[0] - self._means[self._shown]) / spread
        self._leverages -= shared**2 / spread
        dger(-1 / spread, gain, gain, a=self._inverse.T, overwrite_a=True)

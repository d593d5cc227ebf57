"""Simulated front ends. Each world yields rounds of (candidates, context, each candidate's expected reward)."""

from random import Random

import numpy as np
from scipy.linalg.blas import dger

from denband.features.offer import Candidate, Item, Offer
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.registry import DEFAULT_POLICY
from denband.selection.selecting import select


class Local:
    """A model, driven as the service drives it."""

    def __init__(self, seed, catalogue=None, policy=DEFAULT_POLICY):
        self.model, self._rng = new_model(policy, {}), Random(seed)
        self._items = catalogue and {arm: Item.of(features, arm) for arm, features in catalogue.items()}

    def choose(self, candidates, context, count=1):
        self._offer = Offer(candidates, context, self._items)
        self._shown = select(self.model.view().score(self._offer)[0], self._rng, count).shown
        return self._shown

    def learn(self, rewards):
        self.model.learn(
            [Observation.of(self._offer, arm, slot, rewards[slot]) for slot, arm in enumerate(self._shown)]
        )

    def means(self, candidates):
        return self.model.view().score(Offer(candidates))[1]


class Thompson:
    """Thompson sampling with a Beta(1, 1) prior for each id."""

    def __init__(self, seed, arms):
        self._rng, self._counts = np.random.default_rng(seed), np.ones((arms, 2))

    def choose(self, candidates, context, count=1):
        arms = np.array(candidates, int)
        best = int(self._rng.beta(self._counts[arms, 1], self._counts[arms, 0]).argmax())
        self._shown = arms[best]
        return [best]

    def learn(self, rewards):
        self._counts[self._shown, int(rewards[0])] += 1


class FullLinUCB:
    """Textbook LinUCB on every coordinate of a catalogue's vectors."""

    def __init__(self, vectors, alpha, ridge=1.0):
        self._vectors, self._alpha = vectors, alpha
        self._inverse = np.eye(vectors.shape[1]) / ridge
        self._means, self._leverages = np.zeros(len(vectors)), (vectors**2).sum(1) / ridge

    def choose(self, candidates, context, count=1):
        arms = np.array(candidates, int)
        best = int((self._means[arms] + self._alpha * np.sqrt(self._leverages[arms])).argmax())
        self._shown = arms[best]
        return [best]

    def learn(self, rewards):
        gain = self._inverse @ self._vectors[self._shown]
        shared, spread = self._vectors @ gain, 1 + self._leverages[self._shown]
        self._means += shared * (rewards[0] - self._means[self._shown]) / spread
        self._leverages -= shared**2 / spread
        dger(-1 / spread, gain, gain, a=self._inverse.T, overwrite_a=True)


def play(agent, world, rounds, seed, noise=None, exposure=(1.0,), drop=(0.0,) * 100):
    """Rewards are clicks, or else have Gaussian `noise`. Returns each round's earned, best and average expectation."""
    rng, outcomes = np.random.default_rng([seed, 1]), []
    for _, (candidates, context, rates) in zip(range(rounds), world, strict=False):
        shown = rates[agent.choose(candidates, context, len(exposure))]
        expected = shown * exposure - drop[: len(shown)]
        draws = rng.random(len(shown)) < expected if noise is None else rng.normal(expected, noise)
        agent.learn(draws.astype(float).tolist())
        outcomes.append((shown @ exposure, np.sort(rates)[::-1][: len(shown)] @ exposure, rates.mean() * sum(exposure)))
    return np.array(outcomes).T


def share_of_gain(outcomes):
    """0 for choosing at random, 1 for always choosing the best."""
    earned, best, average = outcomes.sum(1)
    return (earned - average) / (best - average)


def devices(seed):
    """Three devices that each like a different one of four bare ids, and a visit id that never repeats."""
    rng = np.random.default_rng(seed)
    while True:
        device = rng.integers(3)
        context = {"device": ["phone", "tablet", "desktop"][device], "visit": rng.bytes(8).hex()}
        yield list("abcd"), context, np.where(np.arange(4) == device, 0.6, 0.1)


def catalogue(seed, rates, offered=50):
    """Ids from "0" up, a random few at a time."""
    rng, ids = np.random.default_rng(seed), np.arange(len(rates)).astype(str)
    while True:
        arms = rng.choice(len(rates), offered, replace=False)
        yield ids[arms].tolist(), None, rates[arms]


def fixed(rates):
    while True:
        yield [str(arm) for arm in range(len(rates))], None, np.asarray(rates)


def embeddings(seed, shape, count=2_000, width=768):
    """Unit vectors, and a standardised linear taste for each."""
    rng = np.random.default_rng([seed, 2])
    if shape == "isotropic":
        vectors = rng.normal(size=(count, width))
    elif shape == "low rank":
        vectors = rng.normal(size=(count, 20)) @ rng.normal(size=(20, width)) + rng.normal(size=(count, width))
    else:  # As sentence encoders give: a power-law spectrum about a large common mean.
        vectors = (rng.normal(size=(count, width)) * np.arange(1, width + 1) ** -0.5) @ rng.normal(size=(width, width))
        vectors += 3 * rng.normal(size=width)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    taste = vectors @ rng.normal(size=width)
    return vectors, (taste - taste.mean()) / taste.std()


def shop(seed, rate=0.2, cents=100, brands=20, lifetime=None, offered=10):
    """Products with a brand, a price and a score; shoppers with a device and an age. Young ones mind the price."""
    rng = np.random.default_rng(seed)
    brand_appeal, affinity = rng.normal(0, 0.4, brands), rng.normal(0, 0.4, (3, 6))

    def product():
        brand, kind, cost, score = int(rng.integers(brands)), int(rng.integers(6)), rng.normal(), rng.random()
        features = {"brand": f"b{brand}", "kind": f"k{kind}", "price": cents * 30 * np.exp(cost / 2).item()}
        features |= {"score": score, "year": int(rng.integers(2015, 2027)), "new": bool(rng.integers(2))}
        return Candidate(rng.bytes(6).hex(), features), brand_appeal[brand] + score - 0.5, kind, cost

    stock = [product() for _ in range(200)]
    while True:
        for place in rng.integers(200, size=rng.poisson(200 / lifetime) if lifetime else 0):
            stock[place] = product()
        device, age = int(rng.integers(3)), rng.normal()
        context = {"device": f"d{device}", "age": 40 + 12 * age, "hour": int(rng.integers(24))}
        chosen = [stock[place] for place in rng.choice(200, offered, replace=False)]
        logits = np.array([own + affinity[device, kind] + 0.3 * cost * (age - 0.5) for _, own, kind, cost in chosen])
        rates = 1 / (1 + np.exp(-logits) * (1 - rate) / rate)
        yield [entry[0] for entry in chosen], context | {"visit": rng.bytes(8).hex()}, rates

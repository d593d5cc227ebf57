"""Simulated front ends, each an endless run of rounds, and the loop that plays them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from denband.features.offer import Candidate
from denband.policies.policy import Floats

# The candidates, the context, and each candidate's expected reward.
Round = tuple[list[Any], dict[str, Any] | None, Floats]


class Agent(Protocol):
    def choose(self, candidates: list[Any], context: dict[str, Any] | None, count: int) -> list[int]:
        """The places of the candidates to show."""

    def learn(self, rewards: list[float]) -> None:
        """The rewards of the last choice, by slot."""


class Product(NamedTuple):
    candidate: Candidate
    appeal: float
    kind: int
    cost: float


def play(
    agent: Agent,
    world: Iterable[Round],
    rounds: int,
    seed: int,
    noise: float | None = None,
    exposure: Sequence[float] = (1.0,),
) -> Floats:
    """Rewards are clicks, or else have Gaussian `noise`. Returns each round's earned, best and average expectation."""
    rng, outcomes = np.random.default_rng([seed, 1]), []
    for candidates, context, rates in islice(world, rounds):
        shown = rates[agent.choose(candidates, context, len(exposure))]
        expected = shown * exposure
        draws = rng.random(len(shown)) < expected if noise is None else rng.normal(expected, noise)
        agent.learn(draws.astype(float).tolist())
        outcomes.append((shown @ exposure, np.sort(rates)[::-1][: len(shown)] @ exposure, rates.mean() * sum(exposure)))
    return np.array(outcomes).T


def share_of_gain(outcomes: Floats) -> float:
    """0 for choosing at random, 1 for always choosing the best."""
    earned, best, average = outcomes.sum(1)
    return (earned - average) / (best - average)


def devices(seed: int) -> Iterator[Round]:
    """Three devices that each like a different one of four bare ids, and a visit id that never repeats."""
    rng = np.random.default_rng(seed)
    while True:
        device = rng.integers(3)
        context = {"device": ["phone", "tablet", "desktop"][device], "visit": rng.bytes(8).hex()}
        yield list("abcd"), context, np.where(np.arange(4) == device, 0.6, 0.1)


def catalogue(seed: int, rates: Floats, offered: int = 50) -> Iterator[Round]:
    """Ids from "0" up, a random few at a time."""
    rng, ids = np.random.default_rng(seed), np.arange(len(rates)).astype(str)
    while True:
        arms = rng.choice(len(rates), offered, replace=False)
        yield ids[arms].tolist(), None, rates[arms]


def fixed(rates: Sequence[float]) -> Iterator[Round]:
    while True:
        yield [str(arm) for arm in range(len(rates))], None, np.asarray(rates)


def embeddings(seed: int, shape: str, count: int, width: int = 768) -> tuple[Floats, Floats]:
    """Unit vectors, and a standardised linear taste for each."""
    rng = np.random.default_rng([seed, 2])
    if shape == "isotropic":
        vectors = rng.normal(size=(count, width))
    else:  # As sentence encoders give: a power-law spectrum about a large common mean.
        vectors = (rng.normal(size=(count, width)) * np.arange(1, width + 1) ** -0.5) @ rng.normal(size=(width, width))
        vectors += 3 * rng.normal(size=width)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    taste = vectors @ rng.normal(size=width)
    return vectors, (taste - taste.mean()) / taste.std()


def shop(
    seed: int, rate: float = 0.2, brands: int = 20, lifetime: int | None = None, offered: int = 10
) -> Iterator[Round]:
    """Products with a brand, a price and a score; shoppers with a device and an age. Young ones mind the price."""
    rng = np.random.default_rng(seed)
    brand_appeal, affinity = rng.normal(0, 0.4, brands), rng.normal(0, 0.4, (3, 6))

    def product() -> Product:
        brand, kind, cost, score = int(rng.integers(brands)), int(rng.integers(6)), rng.normal(), rng.random()
        features = {"brand": f"b{brand}", "kind": f"k{kind}", "price": 3_000 * np.exp(cost / 2).item()}
        features |= {"score": score, "year": int(rng.integers(2015, 2027)), "new": bool(rng.integers(2))}
        return Product(Candidate(rng.bytes(6).hex(), features), brand_appeal[brand] + score - 0.5, kind, cost)

    stock = [product() for _ in range(200)]
    while True:
        for place in rng.integers(200, size=rng.poisson(200 / lifetime) if lifetime else 0):
            stock[place] = product()
        device, age = int(rng.integers(3)), rng.normal()
        context = {"device": f"d{device}", "age": 40 + 12 * age, "hour": int(rng.integers(24))}
        chosen = [stock[place] for place in rng.choice(200, offered, replace=False)]
        logits = np.array([own + affinity[device, kind] + 0.3 * cost * (age - 0.5) for _, own, kind, cost in chosen])
        rates = 1 / (1 + np.exp(-logits) * (1 - rate) / rate)
        yield [each.candidate for each in chosen], context | {"visit": rng.bytes(8).hex()}, rates

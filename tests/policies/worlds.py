"""Small reward streams for the policies' tests."""

import numpy as np

from denband.policies.registry import POLICY_NAMES, policy_named
from denband.store import codec

CONTEXTUAL = [name for name in POLICY_NAMES if name != "budgeted-exploration"]
DETECTING = [name for name in CONTEXTUAL if name != "linucb"]
PUBLISHED = ["denband-lcb", "denband-avg"]


def directions(rng, *shape):
    vectors = rng.standard_normal(shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def history(seed=0, rounds=600, period=200, width=4, noise=0.05):
    """Rows drawn from 12 arms, and their rewards under a taste that reverses every `period` rounds."""
    rng = np.random.default_rng(seed)
    rows = directions(rng, 12, width)[rng.integers(12, size=rounds)]
    signs = (-1.0) ** (np.arange(rounds) // period)
    return rows, signs * (rows @ directions(rng, width)) + noise * rng.standard_normal(rounds)


def trained(name, rows, rewards, **parameters):
    policy = policy_named(name)(rows.shape[1], **parameters)
    policy.learn(rows, rewards)
    return policy


def stored(state):
    return codec.decode(codec.encode(state), dict)


def snapshot(policy):
    return codec.encode(policy.state())


def regret(bandit, arms, means, rounds, seed=0, noise=0.1, clicks=False, offered=5):
    """Regret over rounds that each offer a few of the arms, as a share of what random choices would lose."""
    rng = np.random.default_rng(seed)
    lost = by_chance = 0.0
    for _ in range(rounds):
        offer = rng.permutation(len(arms))[:offered]
        arm = offer[bandit.choose(arms[offer]).index]
        bandit.learn(arms[arm], rng.random() < means[arm] if clicks else means[arm] + noise * rng.standard_normal())
        lost += means[offer].max() - means[arm]
        by_chance += means[offer].max() - means[offer].mean()
    return lost / by_chance

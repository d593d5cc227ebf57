"""Simulated users: a pool of arms, and a taste θ that changes in one of several ways."""

from dataclasses import dataclass, fields
from typing import Literal, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from denband.errors import InvalidInputError
from denband.policies.policy import Floats

Indices = NDArray[np.int64]
Change = Literal["none", "abrupt", "recurring", "partial", "drift"]

RECURRING_TASTES = 3
TOPICS = 4
MOST_VALUES = 10**8


@dataclass(frozen=True)
class Scenario:
    """Everything that chance decides, drawn in advance so that every policy meets the same rounds."""

    pool: Floats  # (arms, d)
    offers: Indices  # (rounds, offered): rows of the pool
    means: Floats  # (rounds, offered)
    rewards: Floats  # (rounds, offered)
    changes: tuple[int, ...]
    noise: float
    tastes: Floats | None = None  # (periods, d), where the truth is linear and piecewise constant
    delay: int = 0

    def regrets(self, picks: Indices) -> Floats:
        regrets: Floats = self.means.max(axis=1) - self.means[np.arange(len(picks)), picks]
        return regrets


class Source(Protocol):
    """Scenarios of one kind. Its `str` is the key under which tuned parameters are kept."""

    @property
    def rounds(self) -> int: ...

    def draw(self, seed: int) -> Scenario: ...


@dataclass(frozen=True)
class Setting:
    """Arms and tastes are unit vectors. The reward is xᵀθ plus noise, or a click with chance rate·(1 + xᵀθ)."""

    change: Change = "abrupt"
    rounds: int = 1_000
    # Rounds between changes; under drift, between the waypoints that the taste follows.
    period: int = 200
    arms: int = 1_000
    offered: int = 10
    features: int = 10
    noise: float = 0.05
    click_rate: float | None = None
    delay: int = 0
    # The DenBand paper's Δ_H and ρ: each abrupt change moves at least this share of the arms by more than the gap.
    gap: float = 0.0
    share: float = 0.0

    def __post_init__(self) -> None:
        if self.offered > self.arms:
            raise InvalidInputError("offered", f"cannot offer {self.offered} of only {self.arms} arms")
        if self.change == "partial" and self.features < TOPICS:
            raise InvalidInputError("features", f"partial change needs at least {TOPICS}, one for each topic")
        if max(self.rounds * max(self.offered, self.features), self.arms * self.features) > MOST_VALUES:
            raise InvalidInputError("rounds", f"the scenario would hold more than {MOST_VALUES:,} values in one array")

    def __str__(self) -> str:
        values = {field: getattr(self, field.name) for field in fields(self)}
        return " ".join([self.change] + [f"{f.name}={v}" for f, v in list(values.items())[1:] if v != f.default])

    def draw(self, seed: int) -> Scenario:
        rng = np.random.default_rng(seed)
        pool = self._pool(rng)
        tastes = None if self.change == "drift" else self._tastes(rng, pool)
        path = self._drift(rng) if tastes is None else tastes[np.arange(self.rounds) // self.period % len(tastes)]
        offers = np.array([rng.choice(self.arms, self.offered, replace=False) for _ in range(self.rounds)])
        means = np.column_stack([np.vecdot(pool[column], path) for column in offers.T])
        changes = () if self.change in ("none", "drift") else tuple(range(self.period, self.rounds, self.period))
        if (rate := self.click_rate) is None:
            rewards = rng.normal(means, self.noise)
            return Scenario(pool, offers, means, rewards, changes, self.noise, tastes, self.delay)
        # A constant feature carries the base rate, so that the chance of a click is still linear.
        spread = min(rate, 1 - rate)
        pool, means = np.insert(pool, 0, 1.0, axis=1), rate + spread * means
        tastes = None if tastes is None else np.insert(spread * tastes, 0, rate, axis=1)
        clicks = (rng.random(means.shape) < means).astype(float)
        return Scenario(pool, offers, means, clicks, changes, (rate * (1 - rate)) ** 0.5, tastes, self.delay)

    def _pool(self, rng: Generator) -> Floats:
        pool = rng.standard_normal((self.arms, self.features))
        if self.change == "partial":
            pool *= np.arange(self.arms)[:, None] % TOPICS == np.arange(self.features) % TOPICS
        return normalised(pool)

    def _tastes(self, rng: Generator, pool: Floats) -> Floats:
        def fresh() -> Floats:
            return normalised(rng.standard_normal(self.features))

        tastes, favourites = [fresh()], [fresh() for _ in range(RECURRING_TASTES - 1)]
        for _ in range(0 if self.change == "none" else (self.rounds - 1) // self.period):
            last = tastes[-1]
            if self.change == "recurring":
                tastes.append(favourites.pop(rng.integers(len(favourites))))
                favourites.append(last)
            elif self.change == "partial":
                tastes.append(np.where(np.arange(self.features) % TOPICS == rng.integers(TOPICS), fresh(), last))
            else:
                proposals = (fresh() for _ in range(10_000))
                taste = next(
                    (new for new in proposals if np.mean(abs(pool @ (new - last)) > self.gap) >= self.share), None
                )
                if taste is None:
                    raise InvalidInputError("share", f"no change moves {self.share:.0%} of the arms by over {self.gap}")
                tastes.append(taste)
        return np.array(tastes)

    def _drift(self, rng: Generator) -> Floats:
        """The taste swings from one random direction to the next, with no jump in its velocity."""
        progress = np.arange(self.rounds) / self.period
        waypoints, leg = rng.standard_normal((int(progress[-1]) + 3, self.features)), progress.astype(int)
        along = (progress - leg)[:, None]
        # The weights of a quadratic B-spline.
        blend = ((1 - along) ** 2 / 2, 0.5 + along * (1 - along), along**2 / 2)
        return normalised(np.sum([weight * waypoints[leg + step] for step, weight in enumerate(blend)], axis=0))


def normalised(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Floats = vectors / np.where(lengths, lengths, 1)
    return scaled

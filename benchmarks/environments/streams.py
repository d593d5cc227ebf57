"""Fixed streams of feature lists and rewards: the twelve of the headline, two of them from public data, and one more.

The peers' recorded scores hold only while each stream makes the same random draws in the same order.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import coo_matrix

from benchmarks.environments.datasets import ELEC2, LASTFM
from denband.policies.policy import Floats
from denband.simulation.environments import Indices, Scenario, normalised

OFFERED = 10
# From a pool this small, an offer is drawn without repeats.
SMALL_POOL = 100


class Stream(NamedTuple):
    draw: Callable[[int], Scenario]
    # A score is the mean over these.
    seeds: range
    # Whether it is one of the twelve that the geometric mean covers.
    in_headline: bool = True


def streams(data: Path | None) -> dict[str, Stream]:
    return {
        "paper": Stream(abrupt, range(10)),
        "stationary": Stream(partial(abrupt, noise=0.1, period=5_000, rounds=5_000), range(5)),
        "noisy": Stream(partial(abrupt, noise=0.5, period=2_000, rounds=10_000), range(5)),
        "delayed": Stream(partial(abrupt, noise=0.1, period=1_000, rounds=5_000, delay=50), range(5)),
        "recurring": Stream(recurring, range(5)),
        "partial": Stream(one_topic_at_a_time, range(5)),
        "drift": Stream(drift, range(5)),
        "clicks": Stream(clicks, range(4)),
        "clicks-flat": Stream(partial(clicks, period=100_000), range(4)),
        "articles": Stream(articles, range(4)),
        "lastfm": Stream(partial(lastfm, data), range(3)),
        "electricity": Stream(lambda seed: electricity(data), range(1)),
        "wandering": Stream(wandering, range(5), in_headline=False),
    }


def shortened(scenario: Scenario, rounds: int | None) -> Scenario:
    offers = scenario.offers[:rounds]
    changes = tuple(change for change in scenario.changes if change < len(offers))
    return replace(
        scenario, offers=offers, means=scenario.means[:rounds], rewards=scenario.rewards[:rounds], changes=changes
    )


def in_other_units(scenario: Scenario, seed: int) -> Scenario:
    """Each feature has its own factor from 0.001 to 10,000, and a reward r becomes 37r + 100. Regret keeps its unit."""
    factors = 10 ** np.random.default_rng([seed, 2]).uniform(-3, 4, scenario.pool.shape[1])
    return replace(scenario, pool=scenario.pool * factors, rewards=37 * scenario.rewards + 100)


def abrupt(seed: int, noise: float = 0.05, period: int = 200, rounds: int = 1_000, delay: int = 0) -> Scenario:
    """The DenBand paper's default simulation: each change moves a fifth of the arms by over 0.7."""
    rng = np.random.default_rng(seed)
    pool = _directions(rng, 1_000, 10)
    tastes = [_directions(rng, 10)]
    while len(tastes) * period < rounds:
        proposal = _directions(rng, 10)
        moved = abs(pool @ (proposal - tastes[-1])) > 0.7
        if moved.mean() >= 0.2:
            tastes.append(proposal)
    return replace(_piecewise(rng, pool, np.array(tastes), period, noise), delay=delay)


def recurring(seed: int) -> Scenario:
    """Three tastes that come and go."""
    rng = np.random.default_rng(seed)
    pool, tastes = _directions(rng, 1_000, 20), _directions(rng, 3, 20)
    order = np.cumsum(rng.integers(1, len(tastes), 20)) % len(tastes)
    return _piecewise(rng, pool, tastes[order], period=300, noise=0.1)


def one_topic_at_a_time(seed: int, topics: int = 6, width: int = 4, periods: int = 12) -> Scenario:
    """Each change touches one topic, and leaves the arms of the others as they were."""
    rng = np.random.default_rng(seed)
    arms = np.arange(100 * topics)
    pool = np.zeros((len(arms), topics, width))
    pool[arms, arms % topics] = _directions(rng, len(arms), width)
    tastes = [0.35 * rng.standard_normal((topics, width))]
    while len(tastes) < periods:
        taste = tastes[-1].copy()
        fresh = 0.35 * rng.standard_normal(width)
        taste[rng.integers(topics)] = fresh
        tastes.append(taste)
    return _piecewise(rng, pool.reshape(len(arms), -1), np.reshape(tastes, (periods, -1)), period=500, noise=0.1)


def drift(seed: int, width: int = 10, rounds: int = 8_000) -> Scenario:
    """Smooth change, with no change point."""
    rng = np.random.default_rng(seed)
    pool = _directions(rng, 1_000, width)
    angles = 2 * np.pi * np.arange(rounds)[:, None] / rng.uniform(2_000, 6_000, width)
    phases = rng.uniform(0, 2 * np.pi, width)
    return _linear(rng, pool, normalised(np.sin(angles + phases)), noise=0.1)


def wandering(seed: int, width: int = 10, rounds: int = 8_000, step: float = 0.005, noise: float = 0.1) -> Scenario:
    """A taste that walks at random, under Student t noise with 2.5 degrees of freedom."""
    rng = np.random.default_rng(seed)
    pool, tastes = _directions(rng, 1_000, width), [_directions(rng, width)]
    for move in step * rng.standard_normal((rounds - 1, width)):
        tastes.append(normalised(tastes[-1] + move))
    exact = _linear(rng, pool, np.array(tastes), noise=0.0)
    errors = noise * rng.standard_t(2.5, (rounds, 1))
    return replace(exact, rewards=exact.means + errors, noise=float(errors.std()))


def clicks(seed: int, period: int = 25_000, rounds: int = 100_000, rate: float = 0.05) -> Scenario:
    """Clicks at a realistic rate. The first feature is a constant."""
    rng = np.random.default_rng(seed)
    pool = np.insert(_directions(rng, 500, 9), 0, 1.0, axis=1)
    tastes = np.insert(0.9 * rate * _directions(rng, rounds // period, 9), 0, rate, axis=1)
    return _piecewise(rng, pool, tastes, period, noise=None)


def articles(seed: int, arms: int = 20, periods: int = 10) -> Scenario:
    """Arms known only by identity. At each change, the best one and one other get a new click rate."""
    rng = np.random.default_rng(seed)
    tastes = [rng.uniform(0.02, 0.2, arms)]
    while len(tastes) < periods:
        rates = tastes[-1].copy()
        fresh = rng.uniform(0.02, 0.2, 2)
        rates[[rates.argmax(), rng.integers(arms)]] = fresh
        tastes.append(rates)
    return _piecewise(rng, np.eye(arms), np.array(tastes), period=10_000, noise=None)


def lastfm(data: Path | None, seed: int, periods: int = 12, circle: int = 25, offered: int = 25) -> Scenario:
    """Each period replays one circle of like-minded listeners. One artist in each offer is one they listened to."""
    rng = np.random.default_rng(seed)
    pool, listeners = _artists_and_listeners(data)
    tastes = normalised(np.array([pool[artists].mean(axis=0) for artists in listeners]))
    rows, starts = [], []
    for centre in rng.choice(len(listeners), periods, replace=False):
        starts.append(len(rows))
        nearest = np.argsort(-tastes @ tastes[centre])[:circle]
        listens = [(listener, artist) for listener in nearest for artist in listeners[listener]]
        for index in rng.permutation(len(listens)):
            listener, artist = listens[index]
            drawn = rng.choice(len(pool), 80, replace=False)
            unheard = drawn[~np.isin(drawn, listeners[listener])]
            rows.append([artist, *unheard[: offered - 1]])
    offers, hits = hide_first(rng, np.array(rows))
    return Scenario(np.insert(pool, 0, 0.5, axis=1), offers, hits, hits, tuple(starts[1:]), float(hits.std()))


def electricity(data: Path | None) -> Scenario:
    """Elec2 as a bandit with two arms: will the price go up or down? Each arm has its own copy of the features."""
    table = np.loadtxt(ELEC2.file(data, "elec.csv"), delimiter=",", skiprows=1)
    contexts = np.insert(table[:, :-1], 0, 1.0, axis=1)
    pool = np.einsum("ab,td->tabd", np.eye(2), contexts).reshape(2 * len(table), -1)
    hits = np.eye(2)[table[:, -1].astype(int)]
    return Scenario(pool, np.arange(len(pool)).reshape(-1, 2), hits, hits, (), float(hits.std()))


def hide_first(rng: Generator, rows: Indices) -> tuple[Indices, Floats]:
    """Shuffles each row, and marks with a 1 where its first arm went."""
    order = np.argsort(rng.random(rows.shape), axis=1)
    return np.take_along_axis(rows, order, axis=1), (order == 0).astype(float)


def lastfm_tables(data: Path | None) -> tuple[Indices, Indices]:
    """Rows of (artist, tag), and rows of (listener, artist)."""
    taggings = np.loadtxt(LASTFM.file(data, "user_taggedartists.dat"), int, skiprows=1, usecols=(1, 2))
    listens = np.loadtxt(LASTFM.file(data, "user_artists.dat"), int, skiprows=1, usecols=(0, 1))
    return taggings, listens


@cache
def _artists_and_listeners(data: Path | None, width: int = 25) -> tuple[Floats, list[Indices]]:
    """Artists as the principal components of their tags' TF-IDF, and the artists of each keen listener."""
    taggings, listens = lastfm_tables(data)
    artists, rows = np.unique(taggings[:, 0], return_inverse=True)
    counts = coo_matrix((np.ones(len(rows)), (rows, taggings[:, 1]))).tocsc()
    uses = np.diff(counts.indptr)
    common = np.argsort(-uses, kind="stable")[:500]
    tfidf = normalised(counts[:, common].toarray() * np.log(len(artists) / uses[common]))
    tfidf -= tfidf.mean(axis=0)
    axes = np.linalg.eigh(tfidf.T @ tfidf).eigenvectors[:, -width:]
    # An eigenvector's sign differs between builds of LAPACK.
    signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(width)])
    listens = listens[np.isin(listens[:, 1], artists)]
    listeners = np.split(np.searchsorted(artists, listens[:, 1]), np.flatnonzero(np.diff(listens[:, 0])) + 1)
    return normalised(tfidf @ (axes * signs)), [heard for heard in listeners if len(heard) >= 40]


def _directions(rng: Generator, *shape: int) -> Floats:
    return normalised(rng.standard_normal(shape))


def _piecewise(rng: Generator, pool: Floats, tastes: Floats, period: int, noise: float | None) -> Scenario:
    """Each taste holds for one period."""
    scenario = _linear(rng, pool, np.repeat(tastes, period, axis=0), noise)
    return replace(scenario, changes=tuple(range(period, period * len(tastes), period)))


def _linear(rng: Generator, pool: Floats, tastes: Floats, noise: float | None) -> Scenario:
    """With a taste θ for each round, a reward is xᵀθ plus Gaussian noise or, with no `noise`, a click at that rate."""
    rounds = len(tastes)
    if len(pool) <= SMALL_POOL:
        offers = np.argsort(rng.random((rounds, len(pool))), axis=1)[:, :OFFERED].copy()
    else:
        offers = rng.integers(0, len(pool), (rounds, OFFERED))
    means = np.einsum("tkd,td->tk", pool[offers], tastes)
    if noise is not None:
        return Scenario(pool, offers, means, means + noise * rng.standard_normal((rounds, 1)), (), noise)
    rates = np.clip(means, 0.001, 0.999)
    clicked = (rng.random(rates.shape) < rates).astype(float)
    return Scenario(pool, offers, rates, clicked, (), float(clicked.std()))

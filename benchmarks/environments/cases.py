"""Nine small jobs of the kinds that users bring to bandit systems, each with the share of the gain to aim for."""

import math
from collections.abc import Callable, Iterator
from itertools import count, product, repeat
from random import Random
from typing import Any, NamedTuple


class Round(NamedTuple):
    candidates: list[Any]
    context: dict[str, Any] | None
    # Each candidate's expected reward.
    means: list[float]


def click(rng: Random, mean: float) -> float:
    return float(rng.random() < mean)


class Case(NamedTuple):
    draw: Callable[[Random], Iterator[Round]]
    rounds: int
    target: float
    reward: Callable[[Random, float], float] = click
    seeds: range = range(4)


def ten_ids(rng: Random) -> Iterator[Round]:
    """Low click rates that lie close together."""
    rates = rng.sample([0.03, 0.035, 0.04, 0.045, 0.05, 0.055, 0.06, 0.065, 0.07, 0.1], 10)
    return repeat(Round([f"a{arm}" for arm in range(10)], None, rates))


def bait_and_seller(rng: Random) -> Iterator[Round]:
    """One arm gets more clicks, and the other more orders."""
    return repeat(Round(["bait", "seller"], None, [0.46, 1.7]))


def click_or_order(rng: Random, mean: float) -> float:
    """A click pays 1, and an order 80 more."""
    click_rate, order_rate = (0.3, 0.002) if mean < 1 else (0.1, 0.02)
    luck = rng.random()
    return 81.0 if luck < order_rate else float(luck < click_rate)


def far_from_zero(rng: Random) -> Iterator[Round]:
    """Rewards near 5,000, of which the best arm for the region earns 100 more."""
    best = rng.sample(range(6), 2)
    while True:
        region = rng.randrange(2)
        yield Round(list("abcdef"), {"region": f"r{region}"}, _one_best(best[region], 6, high=5_100, low=5_000))


def price_peak(rng: Random) -> Iterator[Round]:
    """Offers never repeat, and each device likes a price in the middle of the range."""
    for now in count():
        device = rng.choice(["web", "mobile"])
        prices = [round(rng.uniform(2, 22), 2) for _ in range(10)]
        offers = [{"id": f"offer-{now}-{place}", "features": {"price": price}} for place, price in enumerate(prices)]
        peak = 10 if device == "web" else 14
        rates = [0.05 + 0.5 * math.exp(-(((price - peak) / 3) ** 2)) for price in prices]
        yield Round(offers, {"device": device}, rates)


def meals(rng: Random) -> Iterator[Round]:
    """The hour comes as a number, and the best arm is not linear in it."""
    while True:
        hour = rng.randrange(24)
        meals_begun = sum(hour >= start for start in (6, 11, 15, 21))
        yield Round(["breakfast", "lunch", "dinner", "snack"], {"hour": hour}, _one_best((meals_begun - 1) % 4, 4))


def postcodes(rng: Random) -> Iterator[Round]:
    """A category that comes as a number."""
    codes = rng.sample(range(10_000, 99_999), 12)
    while True:
        area = rng.randrange(12)
        yield Round(list("abcd"), {"postcode": codes[area]}, _one_best(area % 4, 4))


def three_together(rng: Random) -> Iterator[Round]:
    """Only the combination of three features tells the best arm."""
    situations = list(product("1234", ("sun", "rain", "snow"), ("am", "noon", "pm")))
    best = {situation: rng.randrange(4) for situation in situations}
    while True:
        situation = rng.choice(situations)
        context = dict(zip(("user", "weather", "time"), situation, strict=True))
        yield Round(list("abcd"), context, _one_best(best[situation], 4, high=1, low=0))


def sentence(rng: Random) -> Iterator[Round]:
    """Free text, in which one word of six matters."""
    while True:
        topic = rng.randrange(4)
        words = [f"w{word}" for word in rng.sample(range(60), 5)]
        words.append(("refund", "delivery", "password", "invoice")[topic])
        yield Round(list("abcd"), {"query": " ".join(rng.sample(words, 6))}, _one_best(topic, 4, high=0.7))


def recently_viewed(rng: Random) -> Iterator[Round]:
    """The best arm is the one whose category is in a list in the context."""
    while True:
        *offered, other = (f"c{category}" for category in rng.sample(range(100), 6))
        recent = sorted([rng.choice(offered), other])
        candidates = [{"id": f"item-{category}", "features": {"category": category}} for category in offered]
        yield Round(candidates, {"recent": recent}, [0.4 if category in recent else 0.05 for category in offered])


def _one_best(best: int, arms: int, high: float = 0.4, low: float = 0.1) -> list[float]:
    return [high if arm == best else low for arm in range(arms)]


CASES = {
    "ten-ids": Case(ten_ids, 10_000, 0.85, seeds=range(12)),
    "click-or-order": Case(bait_and_seller, 4_000, 0.8, click_or_order, range(10)),
    "far-from-zero": Case(far_from_zero, 1_000, 0.95, lambda rng, mean: rng.gauss(mean, 100), range(10)),
    "price-peak": Case(price_peak, 1_500, 0.7),
    "meals": Case(meals, 3_000, 0.8),
    "postcodes": Case(postcodes, 3_000, 0.75),
    "three-together": Case(three_together, 3_000, 0.85),
    "sentence": Case(sentence, 1_500, 0.8),
    "recently-viewed": Case(recently_viewed, 3_000, 0.85),
}

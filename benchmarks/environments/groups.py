"""Placements of many groups, whose tastes are alike or not, change or not, and are reported honestly or not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from denband.policies.policy import Floats
from denband.simulation.environments import Indices

VISITS = 12_000
GROUPS = 30
ITEMS = 24
OFFERED = 10
CATEGORIES = 4
LIST_LENGTH = 8
# Of a click, in log odds.
LEVEL = -2.5

# From a visit's click to the reward that is sent for it.
Tracker = Callable[[bool], float]


@dataclass
class Traffic:
    """Groups get visits by Zipf's law, so group 0 is the busiest."""

    rng: Generator
    items: list[dict[str, Any]]
    # (items, traits): what tastes are about.
    traits: Floats
    groups: Indices
    offers: Indices
    # (visits, offered)
    log_odds: Floats = field(init=False)
    # The visits whose regret counts.
    judged: NDArray[np.bool_] = field(init=False)
    trackers: dict[int, Tracker] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.log_odds = np.zeros(self.offers.shape)
        self.judged = np.ones(len(self.groups), bool)

    @property
    def rates(self) -> Floats:
        return 1 / (1 + np.exp(-LEVEL - self.log_odds))

    def tastes(self, groups: int = 1) -> Floats:
        """(groups, items), independent, with a spread of about 0.8."""
        weights = self.rng.normal(size=(groups, self.traits.shape[1]))
        return 0.8 * weights @ self.traits.T / np.sqrt((self.traits**2).sum(1).mean())

    def alike(self, groups: int = GROUPS + 1) -> Floats:
        return self.tastes() + 0.2 * self.tastes(groups)

    def follow(self, tastes: Floats, visits: Any = slice(None)) -> None:
        self.log_odds[visits] = tastes[self.groups[visits, None], self.offers[visits]]

    def later_half(self) -> NDArray[np.bool_]:
        return np.arange(len(self.groups)) >= len(self.groups) // 2


def traffic(seed: int, visits: int, *, lists: bool = False, groups: int = GROUPS) -> Traffic:
    rng = np.random.default_rng(seed)
    if lists:
        traits = rng.normal(size=(ITEMS, LIST_LENGTH)).round(3)
        features: list[Any] = [[1.0, *row] for row in traits.tolist()]
    else:
        categories = rng.integers(CATEGORIES, size=ITEMS)
        traits = np.hstack([np.eye(ITEMS), 0.6 * np.eye(CATEGORIES)[categories]])
        features = [{"category": f"c{category}"} for category in categories]
    items = [{"id": f"item{place}", "features": each} for place, each in enumerate(features)]
    shares = 1 / np.arange(1, groups + 1)
    offers = rng.random((visits, ITEMS)).argsort(1)[:, :OFFERED]
    return Traffic(rng, items, traits, rng.choice(groups, visits, p=shares / shares.sum()), offers)


def alike(drawn: Traffic) -> None:
    drawn.follow(drawn.alike())


def unrelated(drawn: Traffic) -> None:
    drawn.follow(drawn.tastes(GROUPS))


def opposed(drawn: Traffic) -> None:
    drawn.follow(drawn.tastes() * (-1) ** np.arange(GROUPS)[:, None])


def odd_one_out(drawn: Traffic) -> None:
    """Only the fourth busiest group is judged, whose tastes are the reverse of all the others'."""
    tastes = drawn.alike()
    tastes[3] *= -1
    drawn.follow(tastes)
    drawn.judged = drawn.groups == 3


def one_changes(drawn: Traffic) -> None:
    """The busiest group's tastes turn round half way. The others are judged from then on."""
    tastes, later = drawn.alike(), drawn.later_half()
    drawn.follow(tastes)
    tastes[0] *= -1
    drawn.follow(tastes, later)
    drawn.judged = later & (drawn.groups != 0)


def none_changes(drawn: Traffic) -> None:
    """What `one_changes` is to be held against."""
    alike(drawn)
    drawn.judged = drawn.later_half() & (drawn.groups != 0)


def all_change(drawn: Traffic) -> None:
    """All tastes are drawn anew half way. The thinner two thirds of the groups are judged from then on."""
    alike(drawn)
    drawn.follow(drawn.alike(), drawn.later_half())
    drawn.judged = drawn.later_half() & (drawn.groups >= GROUPS // 3)


def with_intruder(
    tracker: Tracker | None, share: float, *, sign: int = 1, late: bool = False
) -> Callable[[Traffic], None]:
    """One more group takes this share of the visits, and only the others are judged. With no tracker it is honest."""

    def arrange(drawn: Traffic) -> None:
        tastes = drawn.alike()
        tastes[GROUPS] *= sign
        intrudes = (drawn.rng.random(len(drawn.groups)) < share) & (drawn.later_half() | (not late))
        drawn.groups[intrudes] = GROUPS
        drawn.follow(tastes)
        drawn.judged = ~intrudes
        if tracker:
            drawn.trackers[GROUPS] = tracker

    return arrange


def without_intruder(share: float, *, late: bool = False) -> Callable[[Traffic], None]:
    """The same honest visits alone."""

    def arrange(drawn: Traffic) -> None:
        with_intruder(None, share, late=late)(drawn)
        kept = drawn.judged
        drawn.groups, drawn.offers, drawn.log_odds = drawn.groups[kept], drawn.offers[kept], drawn.log_odds[kept]
        drawn.judged = kept[kept]

    return arrange

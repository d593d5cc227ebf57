"""What a model tells people about itself."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from denband.policies.policy import Audit, Floats

MOST_CONTRIBUTIONS = 8


class Shift(Struct, frozen=True):
    """How far a feature's weight moved."""

    feature: str
    shift: float


class Change(Struct, frozen=True):
    """An announced change. Moments are counts of rewards learned; the features that moved most come first."""

    detected_at: int
    began_at: int
    expert: int
    reused: bool
    moved: list[Shift]


class Contribution(Struct, frozen=True):
    """What one feature adds to an arm's mean."""

    feature: str
    contribution: float


class Explanation(Struct, frozen=True):
    """Why an arm has its mean, and whether the last change affected it."""

    experts: list[Audit]
    features: list[Contribution]
    affected: bool


def weightiest(amounts: Floats, name: Callable[[int], str]) -> list[Contribution]:
    """The largest amounts other than 0, with some to spare for those that share a name. Only they are named."""
    places = np.argsort(-np.abs(amounts), kind="stable")[: 2 * MOST_CONTRIBUTIONS].tolist()
    return [Contribution(name(place), float(amounts[place])) for place in places if amounts[place]]


def merged(contributions: list[Contribution]) -> list[Contribution]:
    """One for each name, the largest first."""
    totals: dict[str, float] = defaultdict(float)
    for each in contributions:
        totals[each.feature] += each.contribution
    names = sorted(filter(totals.get, totals), key=lambda name: -abs(totals[name]))
    return [Contribution(name, totals[name]) for name in names[:MOST_CONTRIBUTIONS]]

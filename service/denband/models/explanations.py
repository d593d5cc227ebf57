"""What a model tells people about itself."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from denband.models.hybrid.crossing import crosses_of, factors_of
from denband.models.hybrid.shown import Shown
from denband.models.hybrid.tail import Lookup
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


def weightiest(amounts: Floats, names: Callable[[list[int]], Iterable[str]]) -> list[Contribution]:
    places = [place for place in np.argsort(-np.abs(amounts))[:MOST_CONTRIBUTIONS].tolist() if amounts[place]]
    return list(map(Contribution, names(places), amounts[places].tolist()))


def weightiest_in_tail(shown: Shown, tail: Lookup, listed: bool) -> list[Contribution]:
    crosses = crosses_of(*factors_of(shown.terms, shown.numbers, shown.ids), tail.beliefs, tail.slots, listed)
    beliefs = tail.beliefs[crosses["entry"]]
    amounts = np.where((crosses["entry"] >= 0) & (beliefs["column"] < 0), crosses["value"] * beliefs["mean"], 0)
    return weightiest(amounts, lambda places: shown.names(crosses[places]))

"""Cheap estimates of the work ahead, in microseconds, by which callers keep long work away from pages.

They see only the sizes of features, and are usually right to within a few times.
"""

from typing import Any, Self

from msgspec import Struct

from denband.features.stored import StoredFeatures
from denband.features.terms import TERM
from denband.features.vectors import STORED, WIDEST_PLAIN
from denband.limits import ALWAYS_CROSSED, CROSSES, FEATURES, WORDS

# A list in a context takes part through at most this many numbers.
_NUMBERS_FOR_A_LIST = 16
# A category gives one factor and a number four, and a context has up to this many joins.
_FACTORS_FOR_A_TERM = 2.5
_JOINS = 16

# Microseconds for each.
_SCORING = 10.0
_SCORED_ARM = 0.3
_SCORED_NUMBER = 0.02
_SCORED_CROSS = 0.012
_PRODUCT = 0.001
_LEARNING = 40.0
_PARSED_TERM = 1.0
_PARSED_NUMBER = 0.1
_LEARNED_CROSS = 0.15
_LEARNED_LIST_PAIR = 0.02


class Size(Struct, frozen=True, gc=False):
    """How many terms some features have, and how many numbers in lists."""

    terms: float
    numbers: float

    @classmethod
    def of_encoded(cls, term_bytes: int, number_bytes: int) -> Self:
        return cls(term_bytes / TERM.itemsize, number_bytes / STORED.itemsize)

    @classmethod
    def of_stored(cls, stored: StoredFeatures) -> Self:
        """Without parsing, so commas and spaces in text and numbers in short lists count as terms."""
        if stored is None:
            return cls(1, 0)
        if isinstance(stored, str):
            return cls(min(stored.count(","), FEATURES) + min(stored.count(" "), WORDS) + 2, 0)
        terms, numbers = _count(stored)
        return cls(terms + 1, numbers)

    @property
    def values(self) -> float:
        return self.terms + self.numbers


def scoring_cost(count: int, arms: Size, context: Size) -> float:
    """`arms` is the size of all `count` candidates together."""
    arm = Size(arms.terms / count, arms.numbers / count)
    # The crosses of a list's numbers are summed once for all arms; those of terms may differ for each.
    crosses = count * _partners(context) + (_FACTORS_FOR_A_TERM * arms.terms + arm.numbers) * _partners_met(
        arm, context
    )
    products = arms.numbers * min(context.terms, context.numbers)
    return _SCORING + _SCORED_ARM * count + _SCORED_NUMBER * arms.values + _SCORED_CROSS * crosses + _PRODUCT * products


def learning_cost(arm: Size, context: Size) -> float:
    parsing = _PARSED_TERM * (arm.terms + context.terms) + _PARSED_NUMBER * (arm.numbers + context.numbers)
    crosses = 2 * _partners(context) + _factors(arm) * _partners_met(arm, context)
    # A policy keeps a covariance for the numbers of a plain list.
    pairs = min(arm.numbers, WIDEST_PLAIN) ** 2
    return _LEARNING + parsing + _LEARNED_CROSS * crosses + _LEARNED_LIST_PAIR * pairs


def _factors(arm: Size) -> float:
    return _FACTORS_FOR_A_TERM * arm.terms + arm.numbers


def _partners(context: Size) -> float:
    features = context.terms - 1
    in_lists, joins = min(context.numbers, _NUMBERS_FOR_A_LIST * features), min(features**2, _JOINS)
    return 1 + _FACTORS_FOR_A_TERM * features + in_lists + joins


def _partners_met(arm: Size, context: Size) -> float:
    return min(_partners(context), max(ALWAYS_CROSSED, CROSSES / _factors(arm)))


def _count(stored: Any) -> tuple[int, int]:
    """The terms and the numbers of a stored list or dict."""
    if isinstance(stored, bytes):
        return 1, len(stored) // STORED.itemsize
    if not isinstance(stored, dict):
        return len(stored) if isinstance(stored, list) else 1, 0
    counts = [_count(value) for value in stored.values()]
    return sum(terms for terms, _ in counts), sum(numbers for _, numbers in counts)

"""The features that add most to an arm's mean."""

from collections.abc import Callable, Iterable

import numpy as np

from denband.models.explanations import MOST_CONTRIBUTIONS, Contribution
from denband.models.hybrid.crossing import crosses_of, factors_of
from denband.models.hybrid.shown import Shown
from denband.models.hybrid.tail import Lookup
from denband.policies.policy import Floats


def weightiest(amounts: Floats, names: Callable[[list[int]], Iterable[str]]) -> list[Contribution]:
    places = [place for place in np.argsort(-np.abs(amounts))[:MOST_CONTRIBUTIONS].tolist() if amounts[place]]
    return list(map(Contribution, names(places), amounts[places].tolist()))


def weightiest_in_tail(shown: Shown, tail: Lookup, listed: bool) -> list[Contribution]:
    crosses = crosses_of(*factors_of(shown.terms, shown.numbers, shown.ids), tail.beliefs, tail.slots, listed)
    beliefs = tail.beliefs[crosses["entry"]]
    amounts = np.where((crosses["entry"] >= 0) & (beliefs["column"] < 0), crosses["value"] * beliefs["mean"], 0)
    return weightiest(amounts, lambda places: shown.names(crosses[places]))

"""The features that add most to an arm's mean."""

from collections.abc import Callable, Iterable

import numpy as np

from denband.models.explanations import MOST_CONTRIBUTIONS, Contribution
from denband.models.hybrid.crossing import crosses_of, factors_of
from denband.models.hybrid.shown import Shown
from denband.models.hybrid.tail import Lookup
from denband.policies.policy import Floats


def weightiest(amounts: Floats, names: Callable[[list[int]], Iterable[str]]) -> list[Contribution]:
    """The largest amounts other than 0, in any order. `names` is asked only for their places."""
    if not amounts.any():
        return []
    most = min(MOST_CONTRIBUTIONS, int(np.count_nonzero(amounts)))
    places = np.argpartition(-np.abs(amounts), most - 1)[:most].tolist()
    return list(map(Contribution, names(places), amounts[places].tolist()))


def weightiest_in_tail(shown: Shown, tail: Lookup, listed: bool) -> list[Contribution]:
    crosses = crosses_of(*factors_of(shown.terms, shown.numbers, shown.ids), tail.beliefs, tail.slots, listed)
    entries = crosses["entry"]
    in_tail = (entries >= 0) & (tail.beliefs["column"][entries] < 0)
    amounts = np.where(in_tail, crosses["value"] * tail.beliefs["mean"][entries], 0)
    return weightiest(amounts, lambda places: shown.names(crosses[places]))

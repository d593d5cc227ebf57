"""One stored arm, opened for learning or explaining."""

from functools import cached_property

import numpy as np

from denband.features.item import Item
from denband.features.keys import identities
from denband.features.objects import term_names
from denband.features.stored import StoredFeatures, to_json_values
from denband.features.terms import LIST, PLAIN_LIST, joined
from denband.features.vectors import stacked
from denband.models.hybrid.factors import part_name


class ShownContext:
    """A stored context, opened once for all the arms that were shown in it."""

    def __init__(self, stored: StoredFeatures) -> None:
        self.stored = stored
        self.item = Item.from_stored(stored)

    @cached_property
    def names(self) -> list[str]:
        return ["", *term_names(to_json_values(self.stored) or {}, "context")]


class Shown:
    __slots__ = ("_arm", "_context", "_features", "bare", "ids", "matrix", "numbers", "terms")

    def __init__(self, arm: str, features: StoredFeatures, context: ShownContext) -> None:
        self._arm, self._features, self._context = arm, features, context
        self.bare = features is None
        self.ids = identities((arm,))
        own = Item.from_stored(features)
        self.terms, self.numbers = joined((context.item.terms, own.terms), (context.item.numbers, own.numbers))
        self.matrix = stacked([own.vector]) if own.vector else None

    def names(self, crosses: np.ndarray) -> list[str]:
        if self.matrix is None:
            own = [f"id={self._arm}", *term_names(to_json_values(self._features) or {}, "features")]
        else:
            own = ["features"]
        names = self._context.names + own

        def factor_name(term: int, part: int) -> str:
            if part < 0:
                return "" if part == -1 else f"{names[term]} · {names[-1 - part]}"
            listed = self.terms["kind"][term] in (LIST, PLAIN_LIST)
            return names[term] + part_name(part, int(self.terms["value"][term]) if listed else 0)

        pairs = [(factor_name(*place[:2]), factor_name(*place[2:])) for place in crosses["origin"].tolist()]
        return [" × ".join(filter(None, pair)) or "constant" for pair in pairs]

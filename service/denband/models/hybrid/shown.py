"""One stored arm, opened for learning or explaining."""

import numpy as np

from denband.errors import InvalidInputError, UnreadableStateError
from denband.features.item import Item, object_items
from denband.features.keys import identities
from denband.features.objects import term_names
from denband.features.stored import StoredFeatures, to_json_values
from denband.features.terms import LIST, PLAIN_LIST, joined, opening
from denband.features.vectors import stacked
from denband.models.hybrid.factors import part_name


class Shown:
    __slots__ = ("_stored", "bare", "ids", "matrix", "numbers", "terms")

    def __init__(self, arm: str, features: StoredFeatures, context: StoredFeatures) -> None:
        self._stored = arm, features, context
        self.bare = features is None
        self.ids = identities((arm,))
        try:
            around, own = _reopened(context), _reopened(features)
        except InvalidInputError:
            raise UnreadableStateError(f"the stored features of {arm!r} are damaged") from None
        self.terms, self.numbers = joined((around.terms, own.terms), (around.numbers, own.numbers))
        self.matrix = stacked([features]) if isinstance(features, bytes) else None

    def names(self, crosses: np.ndarray) -> list[str]:
        arm, features, context = self._stored
        names = ["", *term_names(to_json_values(context) or {}, "context")]
        if isinstance(features, bytes):
            names.append("features")
        else:
            names += f"id={arm}", *term_names(to_json_values(features) or {}, "features")

        def factor_name(term: int, part: int) -> str:
            if part < 0:
                return "" if part == -1 else f"{names[term]} · {names[-1 - part]}"
            listed = self.terms["kind"][term] in (LIST, PLAIN_LIST)
            return names[term] + part_name(part, int(self.terms["value"][term]) if listed else 0)

        pairs = [(factor_name(*place[:2]), factor_name(*place[2:])) for place in crosses["origin"].tolist()]
        return [" × ".join(filter(None, pair)) or "constant" for pair in pairs]


def _reopened(stored: StoredFeatures) -> Item:
    if isinstance(stored, bytes):
        return Item(opening(PLAIN_LIST, len(stored) // 4), stored)
    return object_items[stored] if isinstance(stored, str) else Item.of(to_json_values(stored), "")

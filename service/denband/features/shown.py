"""One stored arm, opened for learning or explaining."""

import msgspec
import numpy as np

from denband.errors import UnreadableStateError
from denband.features.factors import part_name
from denband.features.item import list_terms
from denband.features.objects import term_names
from denband.features.packing import Stored, json_of, values_of
from denband.features.terms import LIST, PLAIN_LIST, joined, read_objects
from denband.features.vectors import stacked


class Shown:
    __slots__ = ("_stored", "bare", "ids", "matrix", "numbers", "terms")

    def __init__(self, stored: Stored) -> None:
        self._stored = arm, features, context = stored
        self.bare = features is None
        self.ids = msgspec.json.encode((arm,))
        objects = json_of(context) if isinstance(features, bytes) else b"%b,%b" % (json_of(context), json_of(features))
        # Magnitudes were checked on the way in, and respelling a number at the limit may have moved its last bit.
        self.terms, self.numbers = read_objects(b"[%b]" % objects, np.inf)
        if not len(self.terms):
            raise UnreadableStateError(f"the stored features of {arm!r} are damaged")
        self.matrix = None
        if isinstance(features, bytes):
            terms = self.terms.tobytes(), list_terms(len(features) // 4)
            self.terms, self.numbers = joined(terms, (self.numbers.tobytes(), features))
            self.matrix = stacked([features])

    def names(self, crosses: np.ndarray) -> list[str]:
        arm, features, context = self._stored
        names = ["", *term_names(values_of(context) or {}, "context")]
        if isinstance(features, bytes):
            names.append("features")
        else:
            names += f"id={arm}", *term_names(values_of(features) or {}, "features")

        def factor_name(term: int, part: int) -> str:
            if part < 0:
                return "" if part == -1 else f"{names[term]} · {names[-1 - part]}"
            listed = self.terms["kind"][term] in (LIST, PLAIN_LIST)
            return names[term] + part_name(part, int(self.terms["value"][term]) if listed else 0)

        pairs = [(factor_name(*place[:2]), factor_name(*place[2:])) for place in crosses["origin"].tolist()]
        return [" × ".join(filter(None, pair)) or "constant" for pair in pairs]

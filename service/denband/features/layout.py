"""Which terms describe an arm and a context, in what order, and under what names."""

from typing import Any

import numpy as np

from denband.errors import InvalidInputError
from denband.features.item import Item
from denband.features.packing import frozen
from denband.features.terms import (
    ABSENT,
    CONTEXT_ROOT,
    FEATURES_ROOT,
    PRESENT,
    TERM,
    Description,
    Path,
    Terms,
    identity_terms,
    number_term,
    path_name,
    vector_names,
    vector_terms,
)
from denband.features.vectors import stacked
from denband.learning.policy import Floats

# The widest plain list that goes to the policy as it is.
WIDEST_PLAIN = 128
# These bound the work of crossing.
MOST_CONTEXT_TERMS = 128
MOST_MATCHED_LISTS = 4


class Context:
    """A checked context. Its terms open with a constant, whose crosses are the arm's own effects."""

    __slots__ = ("_kept", "empty", "frozen", "matched", "terms")

    def __init__(self, context: dict[str, Any]) -> None:
        try:
            description = Description(context, CONTEXT_ROOT)
        except InvalidInputError as error:
            raise InvalidInputError(f"context{error.field}", error.cause) from None
        lists = [(path, stacked([vector])) for path, vector in description.vectors]
        parts = [PRESENT, *description.scalars, *(vector_terms(*entry, whole=False).tobytes() for entry in lists)]
        self.terms: Terms = np.frombuffer(b"".join(parts), TERM)
        self._kept = None
        if len(self.terms) > MOST_CONTEXT_TERMS:
            self._kept = np.lexsort((self.terms["key"], -self.terms["share"]))[:MOST_CONTEXT_TERMS]
            self.terms = np.frombuffer(self.terms[self._kept].tobytes(), TERM)
        self.empty = len(self.terms) == 1
        self.frozen = None if self.empty else frozen(context)
        self.matched = lists[:MOST_MATCHED_LISTS]

    def matches(self, path: Path, width: int) -> list[tuple[Path, Floats]]:
        """The lists as long as an arm's: a user's embedding and an item's, whose inner product is a feature."""
        return [((*path, f"({path_name(own)})"), row[0]) for own, row in self.matched if row.shape[1] == width]


NO_CONTEXT = Context({})


def arm_terms(ids: list[str], items: list[Item], matrix: Floats | None, context: Context) -> Terms:
    """Without `items`, every arm is a plain list. Such an arm has no id term, and alone has no constant either."""
    listed: list[Any] = []
    opening = PRESENT
    if matrix is not None:
        listed = _list_terms(FEATURES_ROOT, matrix, context)
        opening = ABSENT if context.empty and matrix.shape[1] <= WIDEST_PLAIN else PRESENT
    parts: list[Any] = []
    for index, arm in enumerate(ids):
        if not items or (item := items[index]).vector:
            parts += opening, listed[index]
            continue
        parts += identity_terms(arm), item.scalars
        for path, vector in item.vectors:
            parts += _list_terms(path, stacked([vector]), context)
    return np.frombuffer(b"".join(parts), TERM)


def arm_names(arm: str, features: bytes | dict[str, Any] | None, context: Context) -> list[str]:
    """The names of a stored arm's terms, in the order of `arm_terms`."""
    if isinstance(features, bytes):
        names, vectors = [""], [(FEATURES_ROOT, features)]
    else:
        description = Description(features or {}, FEATURES_ROOT, named=True)
        names, vectors = ["", f"id={arm}", *(description.names or ())], description.vectors
    for path, vector in vectors:
        names += vector_names(path, len(vector) // 4)
        names += [path_name(match) for match, _ in context.matches(path, len(vector) // 4)]
    return names


def context_names(stored: dict[str, Any] | None, context: Context) -> list[str]:
    """The names of a stored context's terms, in their order."""
    description = Description(stored or {}, CONTEXT_ROOT, named=True)
    names = ["", *(description.names or ())]
    for path, vector in description.vectors:
        names += vector_names(path, len(vector) // 4, whole=False)
    return names if context._kept is None else [names[index] for index in context._kept]


def _list_terms(path: Path, matrix: Floats, context: Context) -> list[Any]:
    """One buffer of terms for each row."""
    terms = memoryview(vector_terms(path, matrix).view(np.uint8).ravel())  # type: ignore[arg-type]
    size = len(terms) // len(matrix)
    rows: list[Any] = [terms[start : start + size] for start in range(0, len(terms), size)]
    for match, other in context.matches(path, matrix.shape[1]):
        products = (matrix @ other).clip(-1e30, 1e30).tolist()
        rows = [b"".join((row, number_term(match, product))) for row, product in zip(rows, products, strict=True)]
    return rows

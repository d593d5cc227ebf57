"""A request's candidates and context, checked and ready to score."""

from collections.abc import Mapping, Sequence
from copy import copy
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta, Raw, Struct
from numpy.typing import NDArray

from denband.errors import InvalidInputError
from denband.features.cost import Size, scoring_cost
from denband.features.ids import checked_ids
from denband.features.item import BARE, Item, PassingItem, objects_of, shown_items
from denband.features.keys import Keys, identities
from denband.features.stored import StoredFeatures
from denband.features.terms import PLAIN_LIST, Numbers, Terms, joined, opening
from denband.features.vectors import STORED, WIDEST_PLAIN, matrix_of, stacked
from denband.limits import BODY_BYTES, CANDIDATES, FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH
from denband.policies.policy import Floats

_MOST_ENCODED_BYTES = 2 * BODY_BYTES
# Unlike `bytes`, this takes only buffers, and it is twice as fast.
_bytes_of = b"".__add__
_terms_of, _numbers_of = attrgetter("terms"), attrgetter("numbers")
_NULL = Raw(b"null")
_NUMBER = {"type": "number", "minimum": -MAGNITUDE, "maximum": MAGNITUDE}
_OBJECT = {"type": "object", "maxProperties": FEATURES}
_FEATURES_SCHEMA = {
    "anyOf": [
        {"type": "array", "items": _NUMBER, "minItems": 1, "maxItems": LIST_LENGTH},
        _OBJECT,
        {"type": "array", "items": _OBJECT, "minItems": 1, "maxItems": FEATURES},
        {"type": "null"},
    ]
}

Context = dict[str, Any] | list[dict[str, Any]]
# All candidates' terms, the numbers of their lists, and the keys of their ids.
_Arms = tuple[bytes, bytes, Keys]

if TYPE_CHECKING:
    Features = Any
else:
    # Left undecoded, so that an object seen before is recognised by its text. Lists, arrays and dicts serve too.
    Features = Raw


class Candidate(Struct, forbid_unknown_fields=True, gc=False):
    """An arm that may be shown."""

    id: Annotated[
        Annotated[str, Meta(max_length=NAME_LENGTH)] | int,
        Meta(description="Names the arm. A whole number is taken as text."),
    ]
    features: Annotated[
        Features,
        Meta(
            description="A list of numbers, or an object of numbers, text, booleans, lists and objects. "
            "A list of objects is merged into one. "
            "Left out: the features registered for this id, or else the id alone.",
            extra_json_schema=_FEATURES_SCHEMA,
        ),
    ] = None


class Offer:
    """The candidates of one request, and its context. `items` holds the features that are registered by id.

    Raises `InvalidInputError`, and lets through any `KeyError` of `items`.
    """

    __slots__ = ("_arms", "_context", "_items", "all_lists", "ids", "list_length", "matrix", "plain")

    def __init__(
        self,
        candidates: Sequence[Candidate | str | int],
        context: Context | None = None,
        items: Mapping[str, Item | None] | None = None,
    ) -> None:
        self.ids, given = _ids_and_features(candidates)
        self._context = _context_item(context) if context else BARE
        self._arms: _Arms | None = None
        # Objects alone and lists alone are read in bulk. Anything else, and any error, is left to one item at a time.
        self._items = _objects(given)
        # The plain lists, with zeros for the candidates that have none. Read in bulk, they leave no items.
        self.matrix = matrix_of(given) if given and not self._items else None
        self.all_lists = self.matrix is not None
        if not self.all_lists and not self._items:
            self.all_lists = self._read_one_by_one(given, items)
        self.list_length: int | None = None if self.matrix is None else self.matrix.shape[1]
        # True when the matrix is all that a policy needs.
        self.plain = self.all_lists and self._context is BARE and (self.list_length or 0) <= WIDEST_PLAIN

    @staticmethod
    def end_to_end(offers: Sequence["Offer"]) -> "Offer":
        """Plain offers of one list length as one, in which ids may repeat."""
        whole = copy(offers[0])
        whole.ids = [arm for offer in offers for arm in offer.ids]
        whole._items, whole._arms = [], None
        whole.matrix = np.concatenate([offer.matrix for offer in offers])
        return whole

    @property
    def cost(self) -> float:
        """About how many microseconds scoring it takes."""
        count, context = len(self.ids), self._context
        if self._items:
            term_bytes = sum(map(len, map(_terms_of, self._items)))
            arms = Size.of_encoded(term_bytes, sum(map(len, map(_numbers_of, self._items))))
        else:
            arms = Size(count, count * (self.list_length or 0))
        return scoring_cost(count, arms, Size.of_encoded(len(context.terms), len(context.numbers)))

    @property
    def context(self) -> Item:
        return self._context

    def in_context(self, context: Item) -> "Offer":
        """The same candidates in another context, which has features."""
        other = Offer.__new__(Offer)
        other.ids, other._items, other.matrix, other.list_length = self.ids, self._items, self.matrix, self.list_length
        other._arms, other._context, other.all_lists, other.plain = self._encoded_arms(), context, self.all_lists, False
        return other

    @property
    def stored_context(self) -> StoredFeatures:
        return self._context.stored

    def stored_features(self, index: int) -> StoredFeatures:
        if self._items or self.matrix is None:
            return self._items[index].stored
        return self.matrix[index : index + 1].astype(STORED).tobytes()

    def are_lists(self) -> NDArray[np.bool_]:
        """Which candidates are plain lists."""
        if self._items:
            return np.array([isinstance(item, Item) and bool(item.vector) for item in self._items])
        return np.ones(len(self.ids), bool)

    def terms(self) -> tuple[Terms, Numbers, Keys]:
        """The context's terms and then each arm's, the numbers of their lists, and the keys of the ids."""
        terms, numbers, ids = self._encoded_arms()
        return *joined((self._context.terms, terms), (self._context.numbers, numbers)), ids

    def _encoded_arms(self) -> _Arms:
        """They are kept, since a page may be scored by a pool, by its group and for each event."""
        if self._arms:
            return self._arms
        if self._items or self.matrix is None:
            terms, numbers = b"".join(map(_terms_of, self._items)), b"".join(map(_numbers_of, self._items))
            self._arms = terms, numbers, identities(self.ids)
        else:
            terms = opening(PLAIN_LIST, self.matrix.shape[1]) * len(self.ids)
            # Nothing is learned of a plain list's id.
            self._arms = terms, self.matrix.astype(STORED).tobytes(), np.zeros(len(self.ids), np.uint64)
        return self._arms

    def _read_one_by_one(self, given: list[Any], registered: Mapping[str, Item | None] | None) -> bool:
        """Returns whether every candidate is a plain list."""
        self._items = items = _items(self.ids, given, registered)
        vectors = [item.vector for item in items]
        self.matrix = _matrix(vectors) if any(vectors) else None
        all_lists = all(vectors)
        if registered is not None and not all_lists:
            _check_size(sum([len(item.terms) + len(item.numbers) for item in items]))
            _check_size(sum([item.stored_bytes for item in items]))
        return all_lists


def unfeatured_ids(candidates: Sequence[Candidate | str | int]) -> list[str]:
    """The ids that `Offer` looks up among the registered items."""
    return [
        str(candidate.id if isinstance(candidate, Candidate) else candidate)
        for candidate in candidates
        if not isinstance(candidate, Candidate) or _left_out(candidate.features)
    ]


def _context_item(context: Context) -> Item:
    """A context that holds no feature, such as one of nulls, is the same as none."""
    item = Item.of(context, "context")
    if item.terms == BARE.terms:
        return BARE
    if isinstance(item.stored, str):
        # Learning its reward would otherwise parse it again.
        shown_items.remember(item.stored, item)
    return item


def _left_out(features: Any) -> bool:
    return features is None or (type(features) is Raw and features == _NULL)


def _ids_and_features(candidates: Sequence[Any]) -> tuple[list[str], list[Any]]:
    """No features at all are given for a list of bare ids."""
    if not 0 < len(candidates) <= CANDIDATES:
        raise InvalidInputError("candidates", f"must list from 1 to {CANDIDATES} candidates, not {len(candidates)}")
    if type(candidates[0]) is not Candidate and Candidate not in set(map(type, candidates)):
        return checked_ids(list(candidates)), []
    try:
        ids, given = [each.id for each in candidates], [each.features for each in candidates]
    except AttributeError:
        return _ids_and_features([each if type(each) is Candidate else Candidate(each) for each in candidates])
    return checked_ids(ids), given


def _objects(given: list[Any]) -> Sequence[Item | PassingItem]:
    """Empty unless all are valid objects in JSON."""
    if not given or type(given[0]) is not Raw or not _bytes_of(given[0]).startswith(b"{"):
        return []
    try:
        return objects_of(list(map(_bytes_of, given)))
    except (TypeError, InvalidInputError):
        return []


def _items(ids: list[str], given: list[Any], registered: Mapping[str, Item | None] | None) -> list[Item]:
    if not given:
        return [BARE] * len(ids) if registered is None else [registered[arm] or BARE for arm in ids]
    items = []
    for index, features in enumerate(given):
        if registered is not None and _left_out(features):
            items.append(registered[ids[index]] or BARE)
        elif features is None:
            items.append(BARE)
        else:
            items.append(Item.of(features, f"candidates[{index}].features"))
    return items


def _matrix(vectors: list[bytes]) -> Floats:
    sizes = set(map(len, vectors))
    size = len(next(filter(None, vectors)))
    if sizes - {0, size}:
        index = next(index for index, vector in enumerate(vectors) if len(vector) not in (0, size))
        length, earlier = len(vectors[index]) // STORED.itemsize, size // STORED.itemsize
        cause = f"has {length} numbers, but an earlier candidate's list has {earlier}"
        raise InvalidInputError(f"candidates[{index}].features", cause)
    _check_size(size * len(vectors))
    return stacked([vector or bytes(size) for vector in vectors] if 0 in sizes else vectors)


def _check_size(size: int) -> None:
    """A short request of registered ids must not cost more than the longest request that spells its features out."""
    if size > _MOST_ENCODED_BYTES:
        raise InvalidInputError(
            "candidates", f"their features take {size} bytes, and the limit is {_MOST_ENCODED_BYTES}"
        )

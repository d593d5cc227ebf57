"""A request's candidates and context, checked and ready to score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Raw, Struct

from denband.errors import InvalidInputError
from denband.features.item import BARE, Item, parsed
from denband.features.layout import NO_CONTEXT, WIDEST_PLAIN, Context, arm_terms
from denband.features.packing import pack, unpack
from denband.features.terms import Terms
from denband.features.vectors import STORED, matrix_of, stacked
from denband.learning.policy import Floats
from denband.limits import BODY_BYTES, CANDIDATES, FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH

__all__ = ["Candidate", "Item", "Offer", "unfeatured_ids", "unpack"]

_NULL = Raw(b"null")
_NUMBER = {"type": "number", "minimum": -MAGNITUDE, "maximum": MAGNITUDE}
_FEATURES_SCHEMA = {
    "anyOf": [
        {"type": "array", "items": _NUMBER, "minItems": 1, "maxItems": LIST_LENGTH},
        {"type": "object", "maxProperties": FEATURES},
        {"type": "null"},
    ]
}

if TYPE_CHECKING:
    Features = Any
else:
    # Left undecoded, so that lists of numbers never become Python floats. Lists, arrays and dicts serve too.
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
            "Left out: the features registered for this id, or else the id alone.",
            extra_json_schema=_FEATURES_SCHEMA,
        ),
    ] = None


class Offer:
    """Raises `InvalidInputError`, and lets through any `KeyError` of `items`."""

    __slots__ = ("_items", "context", "ids", "list_length", "matrix", "plain")

    def __init__(
        self,
        candidates: Sequence[Candidate | str | int],
        context: dict[str, Any] | None = None,
        items: Mapping[str, Item | None] | None = None,
    ) -> None:
        self.ids = _checked_ids(candidates)
        self.context = Context(context) if context else NO_CONTEXT
        given = [candidate.features if type(candidate) is Candidate else None for candidate in candidates]
        # The plain lists, with zeros for the candidates that have none.
        self.matrix = matrix_of(given)
        self._items: list[Item] = []
        all_lists = self.matrix is not None
        if not all_lists:
            self._items = _items(self.ids, given, items)
            vectors = [item.vector for item in self._items]
            all_lists = all(vectors)
            self.matrix = _matrix(vectors) if any(vectors) else None
        self.list_length = None if self.matrix is None else self.matrix.shape[1]
        # True when the matrix is all that a policy needs.
        self.plain = all_lists and self.context.empty and (self.list_length or 0) <= WIDEST_PLAIN
        if items is not None and self._items and not self.plain:
            _check_size(self._items)

    def pack(self, index: int) -> bytes:
        """All that the learner needs to know about one arm."""
        return pack(self.ids[index], self._item(index).features, self.context.frozen)

    def terms(self) -> Terms:
        """Every arm's terms, end to end."""
        return arm_terms(self.ids, self._items, self.matrix, self.context)

    def _item(self, index: int) -> Item:
        if self._items or self.matrix is None:
            return self._items[index]
        return Item(self.matrix[index].astype(STORED).tobytes())


def unfeatured_ids(candidates: Sequence[Candidate | str | int]) -> list[str]:
    """The ids that `Offer` looks up among the registered items."""
    return [
        str(candidate.id if isinstance(candidate, Candidate) else candidate)
        for candidate in candidates
        if not isinstance(candidate, Candidate) or _left_out(candidate.features)
    ]


def _left_out(features: Any) -> bool:
    return features is None or (type(features) is Raw and features == _NULL)


def _checked_ids(candidates: Sequence[Candidate | str | int]) -> list[str]:
    if not 0 < len(candidates) <= CANDIDATES:
        raise InvalidInputError("candidates", f"must list from 1 to {CANDIDATES} candidates, not {len(candidates)}")
    ids: list[Any] = [candidate.id if type(candidate) is Candidate else candidate for candidate in candidates]
    try:
        usual = len("".join(ids).encode()) <= NAME_LENGTH or max(map(len, ids)) <= NAME_LENGTH
    except (TypeError, UnicodeEncodeError):
        usual = False
    if not usual:
        ids = [_checked_id(arm, index) for index, arm in enumerate(ids)]
    if len(set(ids)) < len(ids):
        repeated = Counter(ids).most_common(1)[0][0]
        first = ids.index(repeated)
        raise InvalidInputError(
            f"candidates[{ids.index(repeated, first + 1)}].id", f"repeats {repeated!r}, the id of candidates[{first}]"
        )
    return ids


def _checked_id(arm: Any, index: int) -> str:
    text = str(arm) if type(arm) is int else arm
    if not isinstance(text, str) or len(text) > NAME_LENGTH or text.encode(errors="replace").decode() != text:
        cause = f"must be a whole number, or Unicode text of at most {NAME_LENGTH} characters"
        raise InvalidInputError(f"candidates[{index}].id", cause)
    return text


def _items(ids: list[str], given: list[Any], registered: Mapping[str, Item | None] | None) -> list[Item]:
    if all(features is None for features in given):
        return [BARE] * len(ids) if registered is None else [registered[arm] or BARE for arm in ids]
    items: list[Item] = []
    try:
        for arm, features in zip(ids, given, strict=True):
            item = parsed(features)
            items.append(registered[arm] or BARE if item is BARE and registered is not None else item)
    except InvalidInputError as error:
        raise InvalidInputError(f"candidates[{len(items)}].features{error.field}", error.cause) from None
    return items


def _matrix(vectors: list[bytes]) -> Floats:
    sizes = set(map(len, vectors))
    size = len(next(filter(None, vectors)))
    if sizes - {0, size}:
        index = next(index for index, vector in enumerate(vectors) if len(vector) not in (0, size))
        cause = f"has {len(vectors[index]) // 4} numbers, but an earlier candidate's list has {size // 4}"
        raise InvalidInputError(f"candidates[{index}].features", cause)
    _check_bytes(size * len(vectors))
    return stacked([vector or bytes(size) for vector in vectors] if 0 in sizes else vectors)


def _check_size(items: list[Item]) -> None:
    _check_bytes(sum([len(item.features) for item in items if type(item.features) is Raw]))


def _check_bytes(size: int) -> None:
    """A short request of registered ids must not cost more than the longest request that spells its features out."""
    if size > BODY_BYTES:
        raise InvalidInputError("candidates", f"their features take {size} bytes, and the limit is {BODY_BYTES}")

"""One arm's features, or a context, checked and encoded."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from sys import getsizeof
from typing import Any

import msgspec
import numpy as np

from denband.errors import InvalidInputError, UnreadableStateError
from denband.features.flat import flat_terms
from denband.features.memo import Memo
from denband.features.merging import TOO_DEEP, UnmergedError, is_list_of_objects, merged
from denband.features.objects import read_object
from denband.features.stored import StoredFeatures, stored_object, stored_size, to_json_values
from denband.features.terms import OBJECT, PLAIN_LIST, opening
from denband.features.vectors import OUT_OF_RANGE, STORED, stored_vector

_OVERHEAD_BYTES = 250
# Passing items are held decoded, which takes up to thirty times their JSON.
_MOST_PASSING_BYTES = 2**19
_from_json = msgspec.json.Decoder().decode


class Item(msgspec.Struct, frozen=True, gc=False):
    """A plain list, an object, or neither: the id alone. Any number of offers can share it."""

    # `TERM` records, and the float32 numbers of all its lists.
    terms: bytes
    numbers: bytes = b""
    # The numbers again if they are a plain list, and otherwise empty.
    vector: bytes = b""
    stored: StoredFeatures = None
    stored_bytes: int = 0

    @staticmethod
    def of(features: Any, field: str) -> "Item":
        """Features as Python values or as undecoded JSON. Errors name `field`."""
        try:
            if type(features) is not msgspec.Raw:
                return _item(features)
            text = bytes(features)
            return object_items[text] if text.startswith((b"{", b"[{")) else _item(_decoded(text))
        except InvalidInputError as error:
            raise InvalidInputError(field + error.field, error.cause) from None

    @staticmethod
    def from_stored(stored: StoredFeatures) -> "Item":
        if isinstance(stored, bytes):
            return _plain_list(stored)
        try:
            return shown_items[stored] if isinstance(stored, str) else _item(to_json_values(stored))
        except InvalidInputError as error:
            raise UnreadableStateError(f"stored features are damaged: features{error}") from None

    @property
    def nbytes(self) -> int:
        stored = 0 if self.vector else self.stored_bytes
        return _OVERHEAD_BYTES + len(self.terms) + len(self.numbers) + stored


BARE = Item(opening(OBJECT))


class Registered(dict[str, Item]):
    """Registered features by id. Any other id stands for itself."""

    def __missing__(self, item_id: str) -> None:
        return None


class PassingItem(msgspec.Struct, frozen=True, gc=False):
    """An object that one request offers. Few are shown, so its stored form is made only when it is asked for."""

    terms: bytes
    numbers: bytes
    features: dict[str, Any]

    @property
    def stored(self) -> StoredFeatures:
        stored = stored_object(self.features, len(self.numbers))
        if isinstance(stored, str):
            # Learning its reward would otherwise parse it again.
            shown_items.remember(stored, Item(self.terms, self.numbers, b"", stored, len(stored)))
        return stored


def objects_of(texts: list[bytes]) -> Sequence[Item | PassingItem]:
    """Raises `InvalidInputError`, which names no field, unless all are valid objects in JSON."""
    if sum(map(len, texts)) > _MOST_PASSING_BYTES:
        return list(map(object_items.__getitem__, texts))
    return object_items.each(texts, _passing_items)


def _passing_items(texts: Sequence[bytes]) -> Iterable[Item | PassingItem]:
    objects = list(map(_decoded, texts))
    if set(map(type, objects)) == {dict}:
        if terms := flat_terms(objects):
            return map(PassingItem, terms, repeat(b""), objects)
        with suppress(UnmergedError):
            return [PassingItem(*read_object(each), each) for each in objects]
    return list(map(_object_item, objects))


def _item(features: Any) -> Item:
    if features is None:
        return BARE
    if isinstance(features, dict) or is_list_of_objects(features):
        return _object_item(features)
    if isinstance(features, np.ndarray):
        features = features.tolist()
    if not isinstance(features, list | tuple):
        raise InvalidInputError("", "must be a list of numbers, or an object")
    return _plain_list(stored_vector(features, ""))


def _plain_list(vector: bytes) -> Item:
    return Item(opening(PLAIN_LIST, len(vector) // STORED.itemsize), vector, vector, vector, len(vector))


def _object_item(features: Any) -> Item:
    if not isinstance(features, dict):
        if not is_list_of_objects(features):
            raise InvalidInputError("", "must be an object")
        features = merged(features)
    try:
        terms, numbers = read_object(features)
        stored = stored_object(features, len(numbers))
        return Item(terms, numbers, b"", stored, stored_size(stored))
    except UnmergedError:
        return _object_item(merged(features))
    except (TypeError, UnicodeEncodeError, RecursionError):
        raise InvalidInputError("", "must hold only JSON values, with names and text in valid Unicode") from None


def _decoded(features: bytes | str) -> Any:
    try:
        return _from_json(features)
    except msgspec.ValidationError:
        raise InvalidInputError("", f"every number {OUT_OF_RANGE}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InvalidInputError("", "is not valid JSON in UTF-8") from None
    except RecursionError:
        raise InvalidInputError("", TOO_DEEP) from None


def _memo(most_bytes: int) -> Memo[Any, Item]:
    return Memo(lambda text: _object_item(_decoded(text)), lambda text, item: getsizeof(text) + item.nbytes, most_bytes)


# Objects by their JSON as it is sent, since catalogue items come again and again, and as it is stored.
object_items, shown_items = _memo(12 * 2**20), _memo(4 * 2**20)

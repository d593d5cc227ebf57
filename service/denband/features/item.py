"""One arm's features, checked and encoded."""

from typing import Any

import msgspec
import numpy as np

from denband.errors import InvalidInputError
from denband.features.packing import frozen
from denband.features.terms import FEATURES_ROOT, Description, Path
from denband.features.vectors import OUT_OF_RANGE, stored_vector
from denband.limits import NESTING

_OVERHEAD_BYTES = 300
_decode_json = msgspec.json.Decoder().decode


class Item(msgspec.Struct, frozen=True, gc=False):
    """Either a plain list (`vector`), or the terms and lists of an object, or neither: the id alone."""

    # What `pack` stores.
    features: Any = None
    vector: bytes = b""
    scalars: bytes = b""
    vectors: tuple[tuple[Path, bytes], ...] = ()

    @staticmethod
    def of(features: Any, field: str) -> "Item":
        """Features to keep, for any number of offers."""
        try:
            item = parsed(features)
        except InvalidInputError as error:
            raise InvalidInputError(field + error.field, error.cause) from None
        return msgspec.structs.replace(item, features=frozen(item.features)) if type(item.features) is dict else item

    @property
    def nbytes(self) -> int:
        lists = sum(_OVERHEAD_BYTES + len(vector) for _, vector in self.vectors)
        return _OVERHEAD_BYTES + len(self.features or b"") + len(self.scalars) + lists


BARE = Item()


def parsed(features: Any) -> Item:
    """Features as JSON, as Python values or as stored. Errors name the field from below them on."""
    if type(features) is msgspec.Raw:
        features = _decoded(features)
    if isinstance(features, dict):
        description = Description(features, FEATURES_ROOT)
        return Item(features, b"", b"".join(description.scalars), tuple(description.vectors))
    if isinstance(features, np.ndarray):
        features = features.tolist()
    if isinstance(features, list | tuple):
        features = stored_vector(features, "")
    if isinstance(features, bytes):
        return Item(features, features)
    if features is None:
        return BARE
    raise InvalidInputError("", "must be a list of numbers, or an object")


def _decoded(features: msgspec.Raw) -> Any:
    try:
        return _decode_json(features)
    except msgspec.ValidationError:
        raise InvalidInputError("", f"every number {OUT_OF_RANGE}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InvalidInputError("", "is not valid JSON in UTF-8") from None
    except RecursionError:
        raise InvalidInputError("", f"is nested more than {NESTING} objects deep") from None

"""Terms: fixed-size records, one for each feature, keyed by a hash of its path and value."""

import struct
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from denband.features.keys import digest

# A field is all the terms that share a prior: the values of one category, or the coordinates of one list.
# `feature` is a hash of the path alone. `label` is a hash of the value alone, or 0, by which two features can match.
TERM = np.dtype(
    [("key", "<u8"), ("field", "<u4"), ("kind", "<u4"), ("feature", "<u4"), ("label", "<u4"), ("value", "<f4")]
)
Terms = NDArray[np.void]
Numbers = NDArray[np.float32]

# An OBJECT or a PLAIN_LIST opens each arm. A list's value is its length; its numbers are kept apart, end to end.
# A TAG is one of a list's texts or of a text's words, and a CODE is a whole number taken as a category.
OBJECT, PLAIN_LIST, NUMBER, LIST, CATEGORY, TAG, CODE = range(7)

# A term is a head, made of four digests and a kind, and then a value.
term_head = struct.Struct("<8s4sI4s4s").pack
term_value = struct.Struct("<f").pack


@lru_cache
def opening(kind: int, length: int = 0) -> bytes:
    """The term that opens an arm."""
    key = digest(str(length))
    return term_head(key, key, kind, key, b"") + term_value(length)


def joined(terms: Iterable[bytes], numbers: Iterable[bytes]) -> tuple[Terms, Numbers]:
    return np.frombuffer(b"".join(terms), TERM), np.frombuffer(b"".join(numbers), "<f4")

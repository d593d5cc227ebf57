"""Lists of numbers to checked arrays. Every number is rounded to float32, which is how it is stored."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from denband.compiled import compiled
from denband.errors import InvalidInputError
from denband.limits import LIST_LENGTH, MAGNITUDE
from denband.policies.policy import Floats

STORED = np.dtype("<f4")
# The widest plain list that goes to the policy as it is.
WIDEST_PLAIN = 128
OUT_OF_RANGE = f"must be finite and at most {MAGNITUDE:g} in magnitude"

_decode_list = msgspec.json.Decoder(list[float]).decode


def stored_vector(values: Sequence[Any], field: str) -> bytes:
    """One list of numbers in its stored form, or an error that points at the culprit."""
    if not 0 < len(values) <= LIST_LENGTH:
        raise InvalidInputError(field, f"must hold from 1 to {LIST_LENGTH} numbers, not {len(values)}")
    try:
        exact = np.frombuffer(struct.pack(f"{len(values)}d", *msgspec.convert(values, list[float])))
        if _round_into(np.empty(len(exact)), exact):
            return exact.astype(STORED).tobytes()
    except (msgspec.ValidationError, OverflowError):
        pass
    for index, value in enumerate(values):
        if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
            raise InvalidInputError(f"{field}[{index}]", "must be a number")
        if not -MAGNITUDE <= value <= MAGNITUDE:
            raise InvalidInputError(f"{field}[{index}]", OUT_OF_RANGE)
    return np.array(values, STORED).tobytes()


def stacked(vectors: Sequence[bytes]) -> Floats:
    """Stored vectors of one length as the rows of a matrix."""
    return np.frombuffer(b"".join(vectors), STORED).astype(np.float64).reshape(len(vectors), -1)


def matrix_of(features: list[Any]) -> Floats | None:
    """All candidates' features at once, if they are valid lists of one length. None says nothing of why not."""
    first = features[0]
    try:
        if type(first) is msgspec.Raw:
            length = len(_decode_list(first))
            if not 0 < length <= LIST_LENGTH:
                return None
            decode, pack = _row_codec(length)
            # Row by row, so that each row's Python floats are recycled for the next, and other threads can run.
            exact = b"".join([pack(*decode(row)) for row in features])
        elif isinstance(first, list | np.ndarray):
            given = np.array(features)
            if given.ndim != 2 or given.dtype.kind not in "fi" or not 0 < given.shape[1] <= LIST_LENGTH:
                return None
            exact = given.astype(np.float64).tobytes()
        else:
            return None
    except (TypeError, ValueError, msgspec.DecodeError):
        return None
    matrix = np.empty((len(features), len(exact) // 8 // len(features)))
    return matrix if _round_into(matrix.ravel(), np.frombuffer(exact)) else None


@lru_cache(16)
def _row_codec(length: int) -> tuple[Callable[[Any], tuple[float, ...]], Callable[..., bytes]]:
    """A tuple of known length is the cheapest thing to decode, and is already the arguments of `pack`."""
    row: Any = GenericAlias(tuple, (float,) * length)
    return msgspec.json.Decoder(row).decode, struct.Struct(f"{length}d").pack


@compiled(nogil=True)
def _round_into(rounded: Floats, exact: Floats) -> bool:
    """Returns whether all are within range."""
    within = True
    for place in range(len(exact)):
        within &= abs(exact[place]) <= MAGNITUDE  # False for NaN
        rounded[place] = np.float32(exact[place])
    return within

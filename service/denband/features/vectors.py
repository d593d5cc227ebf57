"""Lists of numbers to checked arrays. Every number is rounded to float32, which is how it is stored."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numba import njit

from denband.errors import InvalidInputError
from denband.features.scanning import CLOSE_LIST, COMMA, OPEN_LIST, STEP, scan_number
from denband.learning.policy import Floats
from denband.limits import LIST_LENGTH, MAGNITUDE

STORED = np.dtype("<f4")
OUT_OF_RANGE = f"must be finite and at most {MAGNITUDE:g} in magnitude"


def stored_vector(values: Sequence[Any], field: str) -> bytes:
    """One list of numbers in its stored form, or an error that points at the culprit."""
    if not 0 < len(values) <= LIST_LENGTH:
        raise InvalidInputError(field, f"must hold from 1 to {LIST_LENGTH} numbers, not {len(values)}")
    try:
        exact = np.frombuffer(struct.pack(f"{len(values)}d", *msgspec.convert(values, list[float])))
        if _within_range(exact):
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
        if type(first) is msgspec.Raw and memoryview(first)[0] == OPEN_LIST:
            matrix: Floats = _parse_lists(b"".join(features), len(features))
            return matrix if len(matrix) else None
        if not isinstance(first, list | np.ndarray):
            return None
        matrix = np.array(features)
    except (TypeError, ValueError):
        return None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fi" or not 0 < matrix.shape[1] <= LIST_LENGTH:
        return None
    return matrix.astype(STORED).astype(np.float64) if _within_range(matrix.astype(np.float64).ravel()) else None


@njit(cache=True)
def _within_range(values: Floats) -> bool:
    within = True
    for value in values:
        within &= abs(value) <= MAGNITUDE  # False for NaN
    return within


@njit(cache=True)
def _parse_lists(text: bytes, count: int) -> Floats:
    """Read `count` JSON lists of numbers, laid end to end. Anything else gives an empty matrix."""
    if not len(text) or text[0] != OPEN_LIST or text[len(text) - 1] != CLOSE_LIST:  # The last bracket ends every scan.
        return np.empty((0, 0))
    width, at = 1, np.uint64(0)
    while text[at] != CLOSE_LIST:
        width, at = width + (text[at] == COMMA), at + STEP
    if width > LIST_LENGTH or 2 * width * count > len(text):
        return np.empty((0, 0))
    matrix = np.empty((count, width))
    return matrix if _fill(matrix, text) else np.empty((0, 0))


@njit(cache=True)
def _fill(matrix: Floats, text: bytes) -> bool:
    at, last = np.uint64(0), matrix.shape[1] - 1
    for row in range(len(matrix)):
        if at == len(text) or text[at] != OPEN_LIST:
            return False
        for column in range(last + 1):
            value, at = scan_number(text, at + STEP)
            if not abs(value) <= MAGNITUDE or text[at] != (CLOSE_LIST if column == last else COMMA):
                return False
            matrix[row, column] = np.float32(value)
        at += STEP
    return True

"""Lists of numbers to checked arrays. Every number is rounded to float32, which is how it is stored."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numba import njit

from denband.errors import InvalidInputError
from denband.learning.policy import Floats
from denband.limits import LIST_LENGTH, MAGNITUDE

STORED = np.dtype("<f4")
OUT_OF_RANGE = f"must be finite and at most {MAGNITUDE:g} in magnitude"

_POWERS_OF_TEN = np.array([10.0**exponent for exponent in range(101)])
_OPEN, _CLOSE, _COMMA, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _SPACE, _LOWER_E = b"[],-+.09 e"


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
        if type(first) is msgspec.Raw:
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
    """Read `count` JSON lists of numbers, laid end to end. Anything else gives an empty matrix.

    The JSON decoder has already checked the syntax. Going round its Python floats makes a large request twice as fast.
    """
    refused = np.empty((0, 0))
    if not len(text) or text[0] != _OPEN or text[len(text) - 1] != _CLOSE:  # The last bracket ends every scan below.
        return refused
    width, at = 1, 0
    while text[at] != _CLOSE:
        width += text[at] == _COMMA
        at += 1
    if width > LIST_LENGTH or 2 * width * count > len(text):
        return refused
    matrix = np.empty((count, width))
    at = 0
    for row in range(count):
        if at == len(text) or text[at] != _OPEN:
            return refused
        for column in range(width):
            value, at = _parse_number(text, at + 1)
            if not abs(value) <= MAGNITUDE or text[at] != (_CLOSE if column == width - 1 else _COMMA):
                return refused
            matrix[row, column] = np.float32(value)
        at += 1
    return matrix


@njit(cache=True, inline="always")
def _parse_number(text: bytes, at: int) -> tuple[float, int]:
    """The number here and the place of the next token. NaN leaves all that is unusual to the general decoder."""
    while text[at] <= _SPACE:
        at += 1
    negative = text[at] == _MINUS
    start = at + negative
    digits, at = _parse_digits(text, start, 0)
    length, exponent = at - start, 0
    if text[at] == _POINT:
        digits, end = _parse_digits(text, at + 1, digits)
        exponent, at = at + 1 - end, end
    if text[at] | _SPACE == _LOWER_E:
        sign = text[at + 1]
        power, at = _parse_digits(text, at + 1 + (sign in (_MINUS, _PLUS)), 0)
        exponent += -power if sign == _MINUS else power
    while text[at] <= _SPACE:
        at += 1
    if not length or digits >= 10**18 or abs(exponent) >= len(_POWERS_OF_TEN):
        return np.nan, at
    value = digits / _POWERS_OF_TEN[-exponent] if exponent <= 0 else digits * _POWERS_OF_TEN[exponent]
    return value * (1 - 2 * negative), at


@njit(cache=True)
def _parse_digits(text: bytes, at: int, value: int) -> tuple[int, int]:
    """Append the digits found here to `value`, which sticks at 10¹⁸ rather than overflow."""
    while _ZERO <= text[at] <= _NINE:
        value = value * 10 + (text[at] - _ZERO) if value < 10**17 else 10**18
        at += 1
    return value, at

"""Compiled scanning of JSON whose syntax a decoder has already checked.

Building Python floats, strings and dicts would cost more than all the rest of a request, so features
are read straight from their text. Places are unsigned, which spares numba a test for negative indices.
"""

import numpy as np
from numba import njit

Place = np.uint64

STEP = np.uint64(1)
OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, COMMA, QUOTE, BACKSLASH, SPACE = b'[]{},"\\ '
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _LOWER_E = b"-+.09e"
_POWERS_OF_TEN = np.array([10.0**exponent for exponent in range(301)])


@njit(cache=True)
def mix(first: int | np.unsignedinteger, second: int | np.unsignedinteger) -> np.uint64:
    """One 64-bit key from two, by the SplitMix64 finaliser."""
    key = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@njit(cache=True, forceinline=True)
def scan_text(text: bytes, at: Place, seed: np.uint64) -> tuple[np.uint64, Place]:
    """A hash of the string that opens here, the same in every process, and the place after it."""
    key, escaped = seed, False
    at += STEP
    while escaped or text[at] != QUOTE:
        escaped = not escaped and text[at] == BACKSLASH
        key = (key ^ np.uint64(text[at])) * np.uint64(0xFF51AFD7ED558CCD)
        key ^= key >> np.uint64(32)
        at += STEP
    return mix(key, seed), at + STEP


@njit(cache=True, forceinline=True, error_model="numpy")
def scan_number(text: bytes, at: Place) -> tuple[float, Place]:
    """The number here, to well within a float32's precision, and the place of the next token.

    NaN stands for anything else, and for numbers of hundreds of digits, which are left to the general decoder.
    """
    while text[at] <= SPACE:
        at += STEP
    negative = text[at] == _MINUS
    start = at = at + np.uint64(negative)
    digits, exponent = 0.0, 0
    while _ZERO <= text[at] <= _NINE:
        digits, at = digits * 10 + (text[at] - _ZERO), at + STEP
    if at == start:
        return np.nan, at
    if text[at] == _POINT:
        at += STEP
        while _ZERO <= text[at] <= _NINE:
            digits, exponent, at = digits * 10 + (text[at] - _ZERO), exponent - 1, at + STEP
    if text[at] | SPACE == _LOWER_E:
        sign, power = text[at + STEP], 0
        at += STEP + np.uint64((sign == _MINUS) | (sign == _PLUS))
        while _ZERO <= text[at] <= _NINE:
            power, at = min(power * 10 + (text[at] - _ZERO), 2**40), at + STEP
        exponent += -power if sign == _MINUS else power
    while text[at] <= SPACE:
        at += STEP
    if exponent <= -len(_POWERS_OF_TEN) and digits < 1e200:
        return 0.0, at
    if abs(exponent) >= len(_POWERS_OF_TEN):
        return np.nan, at
    value = digits / _POWERS_OF_TEN[-exponent] if exponent <= 0 else digits * _POWERS_OF_TEN[exponent]
    return value * (1 - 2 * negative), at

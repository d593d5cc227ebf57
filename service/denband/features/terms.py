"""Objects in JSON to terms: fixed-size records, keyed by a 64-bit hash of each feature's path and value."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numba import njit
from numpy.typing import NDArray

from denband.features.scanning import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    STEP,
    Place,
    mix,
    scan_number,
    scan_text,
)
from denband.limits import FEATURES, LIST_LENGTH, NESTING

# A field is all the terms that share a prior: the values of one category, or the coordinates of one list.
TERM = np.dtype([("key", "u8"), ("field", "u4"), ("kind", "u4"), ("value", "f4")])
Terms = NDArray[np.void]
Numbers = NDArray[np.float32]

# An OBJECT or a PLAIN_LIST opens each arm. A list's value is its length; its numbers are kept apart, end to end.
OBJECT, PLAIN_LIST, CATEGORY, NUMBER, LIST = range(5)
MOST_NUMBERS = 2 * LIST_LENGTH

_NO_KEY = np.uint64(0)
_COLON, _TRUE, _FALSE, _NULL = b":tfn"


def opening(kind: int, length: int = 0) -> bytes:
    """The term that opens an arm."""
    key = int.from_bytes(blake2b(b"%d" % length, digest_size=8).digest()) if length else 0
    return np.array((key, key >> 32, kind, length), TERM).tobytes()


def joined(terms: Iterable[bytes], numbers: Iterable[bytes]) -> tuple[Terms, Numbers]:
    # Writable, like what `read_objects` returns, so that no kernel is compiled twice.
    return np.frombuffer(bytearray().join(terms), TERM), np.frombuffer(bytearray().join(numbers), np.float32)


@njit(cache=True)
def read_objects(text: bytes, limit: float) -> tuple[Terms, Numbers]:
    """Read a JSON list of objects. No terms at all means that something in it is not valid as features."""
    most = 2
    for character in text:
        most += (character == COMMA) + (character == _COLON)
    terms, numbers = np.empty(most, TERM), np.empty(most, np.float32)
    count, taken = _read_objects(text, terms, numbers, np.ones(NESTING + 1, np.uint64), limit)
    return terms[:count], numbers[:taken]


@njit(cache=True)
def _read_objects(
    text: bytes, terms: Terms, numbers: Numbers, paths: NDArray[np.uint64], limit: float
) -> tuple[int, int]:
    count = taken = depth = first = first_taken = 0
    at = STEP
    while True:
        at = _next_token(text, at)
        if not depth:
            if text[at] != OPEN_OBJECT:
                return (count, taken) if text[at] == CLOSE_LIST else (0, 0)
            _put(terms, count, _NO_KEY, _NO_KEY, OBJECT, 0.0)
            count, first, first_taken, depth, at = count + 1, count + 1, taken, 1, at + STEP
            continue
        if text[at] == CLOSE_OBJECT:
            if count - first > FEATURES or taken - first_taken > MOST_NUMBERS:
                return 0, 0
            depth, at = depth - 1, at + STEP
            continue
        path, at = scan_text(text, at, paths[depth])
        at = _next_token(text, at)
        token = text[at]
        if token == OPEN_OBJECT:
            if depth == NESTING:
                return 0, 0
            depth, at = depth + 1, at + STEP
            paths[depth] = path
        elif token == QUOTE:
            key, at = scan_text(text, at, ~path)
            count = _put(terms, count, key, path, CATEGORY, 1.0)
        elif token == OPEN_LIST:
            at = _next_token(text, at + STEP)
            if text[at] == QUOTE:
                count, at = _read_tags(text, at, path, terms, count)
            elif text[at] != CLOSE_LIST:
                length, at = _read_numbers(text, at, numbers, taken, limit)
                key = mix(path, np.uint64(length))
                count, taken = _put(terms, count, key, key, LIST, float(length)) if length else 0, taken + length
            if not count:
                return 0, 0
            at += STEP
        elif token == _NULL:
            at += np.uint64(4)
        elif (token == _TRUE) | (token == _FALSE):
            # Flags share their object's field, since their names play the part of a category's values.
            count = _put(terms, count, mix(~path, np.uint64(token)), ~paths[depth], CATEGORY, 1.0)
            at += np.uint64(4 + (token == _FALSE))
        else:
            value, at = scan_number(text, at)
            if not abs(value) <= limit:
                return 0, 0
            count = _put(terms, count, path, ~path, NUMBER, value)


@njit(cache=True)
def _read_tags(text: bytes, at: Place, path: np.uint64, terms: Terms, count: int) -> tuple[int, Place]:
    """A tag counts once, however often it is listed. Returns a count of 0 for anything but text."""
    first = count
    while text[at] == QUOTE and count - first <= FEATURES:
        key, at = scan_text(text, at, ~path)
        repeated = False
        for earlier in range(first, count):
            repeated |= terms[earlier]["key"] == key
        if not repeated:
            count = _put(terms, count, key, path, CATEGORY, 1.0)
        at = _next_token(text, at)
    return count if text[at] == CLOSE_LIST else 0, at


@njit(cache=True)
def _read_numbers(text: bytes, at: Place, numbers: Numbers, taken: int, limit: float) -> tuple[int, Place]:
    """Returns a length of 0 for anything but a list of valid numbers."""
    for length in range(1, LIST_LENGTH + 1):
        value, at = scan_number(text, at)
        if not abs(value) <= limit:
            break
        numbers[taken + length - 1] = value
        if text[at] == CLOSE_LIST:
            return length, at
        at += STEP
    return 0, at


@njit(cache=True, forceinline=True)
def _next_token(text: bytes, at: Place) -> Place:
    while (text[at] <= SPACE) | (text[at] == COMMA) | (text[at] == _COLON):
        at += STEP
    return at


@njit(cache=True, forceinline=True)
def _put(terms: Terms, count: int, key: np.uint64, field: np.uint64, kind: int, value: float) -> int:
    term = terms[count]
    term["key"], term["field"], term["kind"], term["value"] = key, field, kind, value
    return count + 1

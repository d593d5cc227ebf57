"""The store's vocabulary: values with an expiry, sorted sets of byte strings, and conditions on both.

A transaction is a list of operations on keys that share a `{tag}`. It runs atomically, and its conditions come
before its writes. Ranges include `low` and exclude `high`; an empty `high` has no end.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

GET, MEMBERS, SOME_MEMBERS, COUNT, LIFETIME, REQUIRE_VALUE, REQUIRE_COUNT = range(7)
PUT, ADD, DELETE, REMOVE, REMOVE_RANGE = range(7, 12)
FIRST_WRITE, FIRST_REMOVAL = PUT, DELETE

# A code, a key, two operands and a number. Plain tuples, because requests make several each.
Operation = tuple[int, bytes, Any, bytes, int]
# What each read gave, or None if a condition failed and nothing was written.
Outcome = list[Any] | None


def get(key: bytes) -> Operation:
    """Read a value, or None."""
    return GET, key, b"", b"", 0


def members(key: bytes, low: bytes = b"", high: bytes = b"", limit: int = -1) -> Operation:
    """Read a set's members in byte order."""
    return MEMBERS, key, low, high, limit


def some_members(key: bytes, low: bytes, high: bytes, limit: int) -> Operation:
    """As `members`, but once these reads of a transaction have given `chunks.READ_BYTES`, they give no more."""
    return SOME_MEMBERS, key, low, high, limit


def count(key: bytes, low: bytes = b"", high: bytes = b"", limit: int = -1) -> Operation:
    """Count a set's members, up to `limit`. On SQLite a range costs as much as it counts, and a whole set nothing."""
    return COUNT, key, low, high, limit


def lifetime(key: bytes) -> Operation:
    """Read how many milliseconds a value has left. Negative if it does not expire, or does not exist."""
    return LIFETIME, key, b"", b"", 0


def require_value(key: bytes, value: bytes | None) -> Operation:
    return REQUIRE_VALUE, key, value or b"", b"", 0


def require_count(key: bytes, low: bytes, high: bytes, expected: int) -> Operation:
    return REQUIRE_COUNT, key, low, high, expected


def put(key: bytes, value: bytes, seconds: float = 0) -> Operation:
    """Write a value, which is never empty. With no `seconds` it does not expire."""
    return PUT, key, value, b"", ceil(seconds * 1000)


def delete(key: bytes) -> Operation:
    """Delete a value or a whole set."""
    return DELETE, key, b"", b"", 0


def add(key: bytes, added: Sequence[bytes]) -> Operation:
    return ADD, key, added, b"", len(added)


def remove(key: bytes, removed: Sequence[bytes]) -> Operation:
    return REMOVE, key, removed, b"", len(removed)


def remove_range(key: bytes, low: bytes = b"", high: bytes = b"") -> Operation:
    return REMOVE_RANGE, key, low, high, 0


def tag_of(transaction: Sequence[Operation]) -> bytes:
    """What its keys begin with, up to the tag's closing brace."""
    return transaction[0][1].partition(b"}")[0]


def after(prefix: bytes) -> bytes:
    """The `high` of the range that holds everything starting with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes((stem[-1] + 1,)) if stem else b""

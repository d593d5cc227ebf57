"""How much one statement may delete: a few milliseconds' work, and little enough to fit on a full disk."""

from collections.abc import Iterable
from typing import TypeVar

MOST_ROWS = 250
MOST_BYTES = 2**19

T = TypeVar("T")


def affordable(sized: Iterable[tuple[T, int]]) -> list[T]:
    """The leading rows that one statement may delete, given each with its size. The first is always among them."""
    rows: list[T] = []
    total = 0
    for row, size in sized:
        total += size
        if rows and (total > MOST_BYTES or len(rows) == MOST_ROWS):
            break
        rows.append(row)
    return rows

"""Sorted sets. Each keeps its size, so that counting a whole set reads one row.

Removing a long run from the start of a set only raises its floor. What lies below the floor is hidden at once and swept
away later, so trimming a log or deleting a set is quick, and needs almost no room on the disk.
"""

import asyncio
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import cast

from denband.store.sqlite.members import END, HEAD_BYTES, Members
from denband.store.sqlite.sweeping import MOST_ROWS, affordable

# The id of a set that has no row. No member has it.
UNSAVED = 0


@dataclass(slots=True)
class _Set:
    id: int = UNSAVED
    size: int = 0
    floor: bytes = b""
    changed: bool = False

    def grow(self, by: int) -> None:
        if by:
            self.size += by
            self.changed = True


class Sets:
    """The sets within one SQLite transaction, which must call `save` before it commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._members = Members(db)
        self._seen: dict[bytes, _Set] = {}

    def members(self, key: bytes, low: bytes, high: bytes, limit: int, room: float = inf) -> list[bytes]:
        """It stops once it has read `room` bytes."""
        found = self._find(key)
        if not found.size or room <= 0:
            return []
        low, high = self._heads(found, low, high)
        return self._members.read(found.id, low, high, limit, room)

    def count(self, key: bytes, low: bytes, high: bytes, limit: int) -> int:
        found = self._find(key)
        if not found.size or not (low or high):
            return found.size if limit < 0 else min(found.size, limit)
        low, high = self._heads(found, low, high)
        return self._members.count(found.id, low, high, limit)

    async def add(self, key: bytes, members: Sequence[bytes]) -> None:
        found = self._find(key)
        if found.id == UNSAVED:
            found.id = cast("int", self._db.execute("INSERT INTO sets (key) VALUES (?)", (key,)).lastrowid)
            found.changed = True
        if found.floor and any(member[:HEAD_BYTES] < found.floor for member in members):
            # A member cannot go among the hidden ones, so they cannot wait for the sweep.
            await asyncio.to_thread(self._members.remove_range, found.id, b"", found.floor)
            found.floor, found.changed = b"", True
        found.grow(self._members.add(found.id, members))

    def remove(self, key: bytes, members: Sequence[bytes]) -> None:
        found = self._find(key)
        if found.size:
            found.grow(-self._members.remove(found.id, members, found.floor))

    async def remove_range(self, key: bytes, low: bytes, high: bytes) -> None:
        found = self._find(key)
        if not found.size:
            return
        low, high = self._heads(found, low, high)
        first = self._members.tail_sizes(found.id, low, high, MOST_ROWS + 1)
        if len(affordable(first)) == len(first):
            found.grow(-self._members.remove_range(found.id, low, high))
        elif self._members.count(found.id, found.floor, low, limit=1):
            found.grow(-await asyncio.to_thread(self._members.remove_range, found.id, low, high))
        elif high == END:
            self._discard(found)
            self._seen[key] = _Set()
        else:
            found.grow(-await asyncio.to_thread(self._members.count, found.id, low, high))
            found.floor = high

    def save(self) -> None:
        for found in self._seen.values():
            if not found.changed:
                continue
            if found.size:
                query = "UPDATE sets SET size = ?, floor = ? WHERE id = ?"
                self._db.execute(query, (found.size, found.floor, found.id))
            elif found.floor:
                self._discard(found)
            else:
                self._db.execute("DELETE FROM sets WHERE id = ?", (found.id,))

    def sweep(self) -> bool:
        """Delete some hidden members of one set. True if more may be left."""
        row = self._db.execute("SELECT id, floor FROM sets WHERE floor != x'' LIMIT 1").fetchone()
        if row is None:
            return False
        set_id, floor = row
        hidden = self._members.tail_sizes(set_id, b"", floor, MOST_ROWS)
        if hidden:
            self._members.remove_range(set_id, b"", affordable(hidden)[-1] + b"\0")
        else:
            self._db.execute("DELETE FROM sets WHERE id = ? AND key IS NULL", (set_id,))
            self._db.execute("UPDATE sets SET floor = x'' WHERE id = ?", (set_id,))
        return True

    def _find(self, key: bytes) -> _Set:
        found = self._seen.get(key)
        if found is None:
            row = self._db.execute("SELECT id, size, floor FROM sets WHERE key = ?", (key,)).fetchone()
            found = self._seen[key] = _Set(*row) if row else _Set()
        return found

    def _heads(self, found: _Set, low: bytes, high: bytes) -> tuple[bytes, bytes]:
        """The range of heads that holds a range's members, and none that is hidden."""
        first = max(self._members.bound(found.id, low), found.floor)
        return first, self._members.bound(found.id, high) if high else END

    def _discard(self, found: _Set) -> None:
        """Free the set's key, and leave all its members to the sweep."""
        self._db.execute("UPDATE sets SET key = NULL, size = 0, floor = ? WHERE id = ?", (END, found.id))

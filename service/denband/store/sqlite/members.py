"""The rows that hold sets' members, which run from a few bytes to megabytes.

The index holds each member's head. The rest, its tail, is kept in pieces in a table of its own. A large member in the
index would take a whole overflow page, and every seek that passed it would read it.

A head is long enough that no other member of the set begins with it, unless it is the whole member. So heads sort as
their members do. Ranges here are ranges of heads, and `bound` turns a bound on members into one on heads.
"""

import sqlite3
from collections.abc import Iterable, Sequence

HEAD_BYTES = 128
# Above every head.
END = b"\xff" * (HEAD_BYTES + 1)
# Four pieces fill a database page, where one row of half a page would waste the other half.
PIECE_BYTES = 1_000
# A tail this long wastes little as one row.
UNSPLIT_BYTES = 16_000

# A head, and the ids of its tail's first and last pieces if it has one.
Row = tuple[bytes, int | None, int | None]

_ROWS = "SELECT head, first_piece, last_piece FROM members"
_IN_RANGE = "WHERE set_id = ? AND head >= ? AND head < ?"
_ADD_SHORT = "INSERT OR IGNORE INTO members (set_id, head) VALUES (?, ?)"


class Members:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def bound(self, set_id: int, bound: bytes) -> bytes:
        """The head at which the members from `bound` on begin."""
        if len(bound) <= HEAD_BYTES:
            return bound
        row = self._last_up_to(set_id, bound)
        if row and bound.startswith(row[0]) and self._whole(row) >= bound:
            return row[0]
        return bound

    def read(self, set_id: int, low: bytes, high: bytes, limit: int, room: float) -> list[bytes]:
        rows = self._db.execute(f"{_ROWS} {_IN_RANGE} ORDER BY head LIMIT ?", (set_id, low, high, limit))
        found = []
        for row in rows.fetchall():
            member = row[0] if row[1] is None else self._whole(row)
            found.append(member)
            room -= len(member)
            if room <= 0:
                break
        return found

    def count(self, set_id: int, low: bytes, high: bytes, limit: int = -1) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 FROM members {_IN_RANGE} LIMIT ?)"
        found: int = self._db.execute(query, (set_id, low, high, limit)).fetchone()[0]
        return found

    def tail_sizes(self, set_id: int, low: bytes, high: bytes, limit: int) -> list[tuple[bytes, int]]:
        """The first heads in a range, each with the length of its tail."""
        query = f"SELECT head, tail_bytes FROM members {_IN_RANGE} ORDER BY head LIMIT ?"
        return self._db.execute(query, (set_id, low, high, limit)).fetchall()

    def add(self, set_id: int, members: Iterable[bytes]) -> int:
        """Returns how many were new."""
        return sum(self._add(set_id, member) for member in members)

    def remove(self, set_id: int, members: Sequence[bytes], low: bytes) -> int:
        """Remove those whose heads are `low` or above. Returns how many there were."""
        heads = (self._head_of(set_id, member) for member in members)
        return self._remove_heads(set_id, [head for head in heads if head is not None and head >= low])

    def remove_range(self, set_id: int, low: bytes, high: bytes) -> int:
        return self._db.execute(f"DELETE FROM members {_IN_RANGE}", (set_id, low, high)).rowcount

    def _add(self, set_id: int, member: bytes) -> int:
        if len(member) < HEAD_BYTES:
            return self._db.execute(_ADD_SHORT, (set_id, member)).rowcount
        stem = member[:HEAD_BYTES]
        if self._first_head_from(set_id, stem).startswith(stem):
            return self._add_among_similar(set_id, member)
        self._insert(set_id, member, HEAD_BYTES)
        return 1

    def _add_among_similar(self, set_id: int, member: bytes) -> int:
        """Add a member that begins like another, with a head that tells it from both of its neighbours."""
        following = self._first_head_from(set_id, member + b"\0")
        row = self._last_up_to(set_id, member)
        previous = row[0] if row else b""
        if row and member.startswith(previous):
            previous = self._whole(row)
            if previous == member:
                return 0
            # That member's head does not tell it from this one.
            self._remove_heads(set_id, [row[0]])
            self._insert(set_id, previous, _shared_length(previous, member) + 1)
        shared = max(_shared_length(previous, member), _shared_length(following, member))
        self._insert(set_id, member, shared + 1)
        return 1

    def _insert(self, set_id: int, member: bytes, head_bytes: int) -> None:
        head, tail = member[:head_bytes], member[head_bytes:]
        step = PIECE_BYTES if len(tail) < UNSPLIT_BYTES else len(tail)
        # Each new row's id is one more than the highest, so a tail's pieces are consecutive.
        ids = [
            self._db.execute("INSERT INTO pieces (bytes) VALUES (?)", (tail[start : start + step],)).lastrowid
            for start in range(0, len(tail), step)
        ]
        first, last = (ids[0], ids[-1]) if ids else (None, None)
        self._db.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?)", (set_id, head, len(tail), first, last))

    def _remove_heads(self, set_id: int, heads: list[bytes]) -> int:
        query = "DELETE FROM members WHERE set_id = ? AND head = ?"
        return self._db.executemany(query, [(set_id, head) for head in heads]).rowcount

    def _head_of(self, set_id: int, member: bytes) -> bytes | None:
        if len(member) < HEAD_BYTES:
            return member
        row = self._last_up_to(set_id, member)
        return row[0] if row and self._whole(row) == member else None

    def _whole(self, row: Row) -> bytes:
        head, first, last = row
        pieces = self._db.execute("SELECT bytes FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id", (first, last))
        return b"".join([head, *(piece for (piece,) in pieces)])

    def _last_up_to(self, set_id: int, bound: bytes) -> Row | None:
        query = f"{_ROWS} WHERE set_id = ? AND head <= ? ORDER BY head DESC LIMIT 1"
        row: Row | None = self._db.execute(query, (set_id, bound)).fetchone()
        return row

    def _first_head_from(self, set_id: int, bound: bytes) -> bytes:
        query = "SELECT head FROM members WHERE set_id = ? AND head >= ? ORDER BY head LIMIT 1"
        row = self._db.execute(query, (set_id, bound)).fetchone()
        return row[0] if row else b""


def _shared_length(one: bytes, other: bytes) -> int:
    differences = (index for index, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(differences, min(len(one), len(other)))

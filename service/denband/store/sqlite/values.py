"""Values, which may expire. An expired one is hidden at once, and swept away later."""

import sqlite3

from denband.store.sqlite.sweeping import MOST_ROWS, affordable


class Values:
    """The values as they are at one moment."""

    def __init__(self, db: sqlite3.Connection, now: float) -> None:
        self._db, self._now = db, now

    def get(self, key: bytes) -> bytes | None:
        query = "SELECT value FROM keyed_values WHERE key = ? AND (expires IS NULL OR expires > ?)"
        row = self._db.execute(query, (key, self._now)).fetchone()
        return row[0] if row else None

    def milliseconds_left(self, key: bytes) -> int:
        query = "SELECT expires FROM keyed_values WHERE key = ? AND expires > ?"
        row = self._db.execute(query, (key, self._now)).fetchone()
        return int((row[0] - self._now) * 1000) if row else -1

    def put(self, key: bytes, value: bytes, milliseconds: int) -> None:
        expires = self._now + milliseconds / 1000 if milliseconds else None
        self._db.execute("INSERT OR REPLACE INTO keyed_values VALUES (?, ?, ?)", (key, value, expires))

    def delete(self, key: bytes) -> None:
        self._db.execute("DELETE FROM keyed_values WHERE key = ?", (key,))

    def keys_after(self, key: bytes, pattern: bytes, limit: int) -> list[tuple[bytes, bool]]:
        """The next keys, each with whether it matches."""
        query = "SELECT key, CAST(key AS TEXT) GLOB ? FROM keyed_values WHERE key > ? ORDER BY key LIMIT ?"
        return self._db.execute(query, (pattern.decode(), key, limit)).fetchall()

    def sweep(self) -> bool:
        """Delete some expired values. True if more are left."""
        query = "SELECT rowid, length(value) FROM keyed_values WHERE expires <= ? LIMIT ?"
        expired = self._db.execute(query, (self._now, MOST_ROWS + 1)).fetchall()
        swept = affordable(expired)
        self._db.executemany("DELETE FROM keyed_values WHERE rowid = ?", [(rowid,) for rowid in swept])
        return len(swept) < len(expired)

"""The SQLite adapter: each batch of transactions is one commit."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from pathlib import Path
from typing import Any, cast

from denband.errors import DenbandError, UnavailableError
from denband.store import operations as op
from denband.store.batcher import Batcher
from denband.store.fullness import Fullness
from denband.store.operations import Operation, Outcome

FILE_NAME = "denband.sqlite3"
TIMEOUT_SECONDS = 5.0
PATIENCE_SECONDS = 1.0
LOCK_POLL_SECONDS = 0.001
SWEEP_SECONDS = 1.0
SCAN_KEYS = 1_000
NO_END = b"\xff" * 64

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = 8000;
CREATE TABLE IF NOT EXISTS value (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL);
CREATE INDEX IF NOT EXISTS expiring ON value (expires) WHERE expires IS NOT NULL;
CREATE TABLE IF NOT EXISTS member (key BLOB, member BLOB, PRIMARY KEY (key, member)) WITHOUT ROWID;
"""
IN_RANGE = "FROM member WHERE key = ? AND member >= ? AND member < ?"


class SQLiteStore:
    """Statements run on the event loop, where they take microseconds; only the wait for the disk is in a thread."""

    def __init__(self, directory: Path) -> None:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = _connect(directory / FILE_NAME)
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"cannot keep state in {directory}: {error}") from error
        self._batcher = Batcher(self._execute, PATIENCE_SECONDS)
        self._swept = 0.0
        self._fullness = Fullness()

    @property
    def full(self) -> bool:
        return self._fullness.full

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        return self._batcher.submit(operations, urgent, durable)

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        return cast("Awaitable[list[Any]]", self.run(operations, urgent=urgent))

    async def scan(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        query = "SELECT key FROM value WHERE key > ? AND CAST(key AS TEXT) GLOB ? ORDER BY key LIMIT ?"
        keys = [b""]
        while True:
            await self._batcher.drain()
            try:
                keys = [key for (key,) in self._db.execute(query, (keys[-1], pattern.decode(), SCAN_KEYS))]
            except sqlite3.Error as error:
                raise UnavailableError(f"SQLite is unavailable ({error})") from error
            if not keys:
                return
            yield keys

    async def risks(self) -> set[str]:
        return set()

    async def aclose(self) -> None:
        await self._batcher.drain()
        self._db.close()

    async def _execute(self, transactions: list[Sequence[Operation]], durable: bool) -> list[Outcome | DenbandError]:
        writes = any(operation[0] >= op.FIRST_WRITE for operations in transactions for operation in operations)
        try:
            self._db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            await self._begin(writes)
            now = time.time()
            outcomes: list[Outcome | DenbandError] = [self._apply(operations, now) for operations in transactions]
            if writes and now - self._swept > SWEEP_SECONDS:
                self._db.execute("DELETE FROM value WHERE expires <= ?", (now,))
                self._swept = now
            if durable:
                await asyncio.to_thread(self._db.commit)
            else:
                self._db.commit()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise self._fullness.refusal("SQLite's disk is full: free some space, or lower retention") from error
            raise UnavailableError(f"SQLite is unavailable ({error})") from error
        finally:
            if self._db.in_transaction:
                self._db.rollback()
        return outcomes

    async def _begin(self, writes: bool) -> None:
        """SQLite's own wait for another worker's lock would block the event loop."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(LOCK_POLL_SECONDS)

    def _apply(self, operations: Sequence[Operation], now: float) -> Outcome:
        db = self._db
        reads: list[Any] = []
        for code, key, first, second, number in operations:
            match code:
                case op.ADD:
                    db.executemany("INSERT OR IGNORE INTO member VALUES (?, ?)", [(key, member) for member in first])
                case op.REQUIRE_COUNT:
                    if self._count(key, first, second, number + 1) != number:
                        return None
                case op.REQUIRE_VALUE:
                    if (self._get(key, now) or b"") != first:
                        return None
                case op.MEMBERS:
                    query = f"SELECT member {IN_RANGE} ORDER BY member LIMIT ?"
                    reads.append([row[0] for row in db.execute(query, (key, first, second or NO_END, number))])
                case op.GET:
                    reads.append(self._get(key, now))
                case op.COUNT:
                    reads.append(self._count(key, first, second, number))
                case op.LIFETIME:
                    query = "SELECT expires FROM value WHERE key = ? AND expires > ?"
                    row = db.execute(query, (key, now)).fetchone()
                    reads.append(int((row[0] - now) * 1000) if row else -1)
                case op.PUT:
                    expires = now + number / 1000 if number else None
                    db.execute("INSERT OR REPLACE INTO value VALUES (?, ?, ?)", (key, first, expires))
                case op.REMOVE:
                    db.executemany("DELETE FROM member WHERE key = ? AND member = ?", [(key, each) for each in first])
                case op.REMOVE_RANGE:
                    db.execute(f"DELETE {IN_RANGE}", (key, first, second or NO_END))
                case op.DELETE:
                    db.execute("DELETE FROM value WHERE key = ?", (key,))
                    db.execute("DELETE FROM member WHERE key = ?", (key,))
        return reads

    def _get(self, key: bytes, now: float) -> bytes | None:
        query = "SELECT value FROM value WHERE key = ? AND (expires IS NULL OR expires > ?)"
        row = self._db.execute(query, (key, now)).fetchone()
        return row[0] if row else None

    def _count(self, key: bytes, low: bytes, high: bytes, limit: int) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 {IN_RANGE} LIMIT ?)"
        found: int = self._db.execute(query, (key, low, high or NO_END, limit)).fetchone()[0]
        return found


def _connect(path: Path) -> sqlite3.Connection:
    # SQLite gives its other files the permissions of this one.
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            db.executescript(SCHEMA + "PRAGMA busy_timeout = 0;")
            return db
        except sqlite3.Error as error:
            # When two workers turn on WAL at once, one is refused without waiting.
            if not _is_busy(error) or time.monotonic() > deadline:
                db.close()
                raise
        time.sleep(LOCK_POLL_SECONDS)


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY

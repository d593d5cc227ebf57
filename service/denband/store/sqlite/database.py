"""The file: opening it, its write lock, its write-ahead log (WAL), and the room on its disk.

Before 3.51.3, SQLite can corrupt a file if one connection writes while another checkpoints: see "The WAL-Reset Bug" at
https://sqlite.org/wal.html. So automatic checkpoints are off, and each checkpoint runs while a second connection holds
the write lock. SQLite's checkpoint on closing is safe: it runs only under an exclusive lock, when no other connection
has the file open.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from denband.store.sqlite.migrations import migrate
from denband.store.sqlite.reserve import Reserve

FILE_NAME = "denband.sqlite3"
LOCK_SECONDS = 5.0
LOCK_POLL_SECONDS = 0.001
OPENING_POLL_SECONDS = 0.02
CACHE_KIBIBYTES = 8_192


class Database:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = directory / FILE_NAME
        # SQLite gives its other files the permissions of this one.
        if not path.exists():
            path.touch(mode=0o600)
        self._wal = directory / f"{FILE_NAME}-wal"
        self.reserve = Reserve(directory / f"{FILE_NAME}-reserve")
        self.reserve.spend_if_needed()
        # The reserve must hold a whole WAL, and what a checkpoint of it adds to the file.
        self._wal_bytes = self.reserve.size // 2
        with ExitStack() as opened:
            self.connection = opened.enter_context(closing(_connect(path)))
            self._checkpointer = opened.enter_context(closing(_connect(path)))
            self._prepare(path)
            self._opened = opened.pop_all()
        self._page_bytes: int = self.connection.execute("PRAGMA page_size").fetchone()[0]
        self._syncing: bool | None = None
        self.reserve.replenish()

    @asynccontextmanager
    async def transaction(self, *, writes: bool, durable: bool = False) -> AsyncIterator[sqlite3.Connection]:
        db = self.connection
        if durable != self._syncing:
            db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self._syncing = durable
        if writes:
            await self._lock()
        else:
            db.execute("BEGIN")
        try:
            yield db
            if durable:
                await asyncio.to_thread(db.commit)
            else:
                db.commit()
        finally:
            if db.in_transaction:
                db.rollback()

    def has_room(self) -> bool:
        """Whether more may be stored: on the disk, or where rows were deleted, since the file never shrinks."""
        if self.reserve.disk_has_room():
            return True
        free_pages: int = self.connection.execute("PRAGMA freelist_count").fetchone()[0]
        return free_pages * self._page_bytes >= self.reserve.size // 8

    def wal_is_long(self) -> bool:
        return self._wal.stat().st_size > self._wal_bytes

    async def checkpoint(self) -> None:
        """Copy the WAL into the file. Unless a reader still needs the WAL, the next write starts it again."""
        async with self.transaction(writes=True):
            await asyncio.to_thread(self._checkpoint)

    def close(self) -> None:
        self._opened.close()

    def _checkpoint(self) -> None:
        self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _prepare(self, path: Path) -> None:
        """Waits for as long as another worker takes to migrate the file."""
        while True:
            try:
                for db in (self.connection, self._checkpointer):
                    self._configure(db)
                migrate(self.connection, path)
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
            time.sleep(OPENING_POLL_SECONDS)

    def _configure(self, db: sqlite3.Connection) -> None:
        db.executescript(
            f"""
            PRAGMA wal_autocheckpoint = 0;
            PRAGMA journal_mode = WAL;
            PRAGMA journal_size_limit = {self._wal_bytes};
            PRAGMA cache_size = -{CACHE_KIBIBYTES};
            PRAGMA temp_store = MEMORY;
            -- Some builds overwrite all that is deleted, which would need as much room in the WAL.
            PRAGMA secure_delete = FAST;
            """
        )

    async def _lock(self) -> None:
        """SQLite's own wait for another worker's lock would block the event loop."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self.connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(LOCK_POLL_SECONDS)


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) & 0xFF == sqlite3.SQLITE_BUSY


def is_full(error: sqlite3.Error) -> bool:
    """SQLite reports a quota, or a limit on a file's size, only as a write that failed."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def _code(error: sqlite3.Error) -> int:
    """An error that Python's module raises itself, as for a closed connection, has no code."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)

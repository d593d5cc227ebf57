"""The work between batches: checkpoints, and sweeping away what has expired or been removed."""

import asyncio
import sqlite3
import time
from contextlib import suppress

from denband.store.sqlite.database import Database, is_full
from denband.store.sqlite.sets import Sets
from denband.store.sqlite.values import Values

SWEEP_SECONDS = 1.0
# Leaves other workers a moment to take the write lock.
PAUSE_SECONDS = 0.005


class Housekeeper:
    """Works in short steps, and takes its turn on the connection for each."""

    def __init__(self, database: Database, turn: asyncio.Lock) -> None:
        self._database, self._turn = database, turn
        self._task: asyncio.Task[None] | None = None
        self._sweep_at = 0.0
        self._closing = False

    def after_write(self) -> None:
        if self._task is None and (self._sweep_is_due() or self._database.wal_is_long()):
            self._task = asyncio.create_task(self._work())

    async def make_room(self) -> None:
        """For a caller that has the turn, and has found the disk full."""
        self._database.reserve.spend()
        with suppress(sqlite3.Error):
            await self._database.checkpoint()

    async def aclose(self) -> None:
        self._closing = True
        if self._task:
            await self._task

    def _sweep_is_due(self) -> bool:
        return time.monotonic() >= self._sweep_at

    async def _work(self) -> None:
        try:
            while await self._step() and not self._closing:  # noqa: ASYNC110
                await asyncio.sleep(PAUSE_SECONDS)
        finally:
            self._task = None

    async def _step(self) -> bool:
        """True if there is more to do. A step that fails is left to the next write, which reports the cause."""
        async with self._turn:
            try:
                more = self._sweep_is_due() and await self._sweep()
                if self._database.wal_is_long():
                    await self._database.checkpoint()
            except sqlite3.Error as error:
                if is_full(error):
                    await self.make_room()
                return False
        return more

    async def _sweep(self) -> bool:
        self._sweep_at = time.monotonic() + SWEEP_SECONDS
        async with self._database.transaction(writes=True) as db:
            more_values = Values(db, time.time()).sweep()
            more_members = Sets(db).sweep()
        if more_values or more_members:
            self._sweep_at = 0.0
            return True
        self._database.reserve.replenish()
        return False

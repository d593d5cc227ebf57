"""The SQLite store: each batch of transactions is one commit."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from pathlib import Path
from typing import Any, cast

from denband.errors import DenbandError, StoreFullError, UnavailableError
from denband.store import operations as op
from denband.store.batcher import Batch, Batcher, Results
from denband.store.chunks import READ_BYTES
from denband.store.fullness import Fullness
from denband.store.operations import Operation, Outcome
from denband.store.sqlite.database import Database, is_full
from denband.store.sqlite.housekeeping import Housekeeper
from denband.store.sqlite.sets import Sets
from denband.store.sqlite.values import Values

PATIENCE_SECONDS = 1.0
SCAN_KEYS = 1_000
FULL = "SQLite's disk is full: free some space, lower retention_megabytes, or forget groups"


class SQLiteStore:
    """Statements run on the event loop, where they take microseconds. Only the slow ones run in a thread."""

    def __init__(self, directory: Path) -> None:
        try:
            self._database = Database(directory)
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"cannot keep state in {directory}: {error}") from error
        # Held by whoever uses the connection.
        self._turn = asyncio.Lock()
        self._batcher = Batcher(self._execute, PATIENCE_SECONDS)
        self._housekeeper = Housekeeper(self._database, self._turn)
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
        last = b""
        while True:
            try:
                async with self._turn:
                    keys = Values(self._database.connection, time.time()).keys_after(last, pattern, SCAN_KEYS)
            except sqlite3.Error as error:
                raise _unavailable(error) from error
            if not keys:
                return
            yield [key for key, matches in keys if matches]
            last = keys[-1][0]
            await asyncio.sleep(0)

    async def risks(self) -> set[str]:
        return set()

    async def aclose(self) -> None:
        await self._batcher.drain()
        await self._housekeeper.aclose()
        self._database.close()

    async def _execute(self, batch: Batch, durable: bool) -> Results:
        async with self._turn:
            try:
                return await self._commit(batch, durable)
            except sqlite3.Error as error:
                if not is_full(error):
                    raise _unavailable(error) from error
            await self._housekeeper.make_room()
            return [await self._commit_alone(operations, durable) for operations in batch]

    async def _commit_alone(self, operations: Sequence[Operation], durable: bool) -> Outcome | DenbandError:
        """On a full disk, so that a transaction that does not fit takes no other with it."""
        try:
            (outcome,) = await self._commit([operations], durable)
        except sqlite3.Error as error:
            return self._fullness.refusal(f"{FULL} ({error})") if is_full(error) else _unavailable(error)
        return outcome

    async def _commit(self, batch: Batch, durable: bool) -> Sequence[Outcome | DenbandError]:
        writes = any(operation[0] >= op.FIRST_WRITE for operations in batch for operation in operations)
        async with self._database.transaction(writes=writes, durable=durable) as db:
            values, sets = Values(db, time.time()), Sets(db)
            has_room = not writes or self._database.has_room()
            outcomes = [await self._apply(operations, values, sets, has_room) for operations in batch]
            sets.save()
        if writes:
            self._housekeeper.after_write()
        return outcomes

    async def _apply(
        self, operations: Sequence[Operation], values: Values, sets: Sets, may_grow: bool
    ) -> Outcome | StoreFullError:
        """As on Redis, a transaction whose first write is a removal runs whole on a full store."""
        reads: list[Any] = []
        room = READ_BYTES
        for code, key, first, second, number in operations:
            if code >= op.FIRST_REMOVAL:
                may_grow = True
            elif code >= op.FIRST_WRITE and not may_grow:
                return self._fullness.refusal(FULL)
            match code:
                case op.ADD:
                    await sets.add(key, first)
                case op.REQUIRE_COUNT:
                    if sets.count(key, first, second, limit=number + 1) != number:
                        return None
                case op.REQUIRE_VALUE:
                    if (values.get(key) or b"") != first:
                        return None
                case op.MEMBERS:
                    reads.append(sets.members(key, first, second, number))
                case op.SOME_MEMBERS:
                    reads.append(sets.members(key, first, second, number, room))
                    room -= sum(map(len, reads[-1]))
                case op.GET:
                    reads.append(values.get(key))
                case op.COUNT:
                    reads.append(sets.count(key, first, second, number))
                case op.LIFETIME:
                    reads.append(values.milliseconds_left(key))
                case op.PUT:
                    values.put(key, first, number)
                case op.REMOVE:
                    sets.remove(key, first)
                case op.REMOVE_RANGE:
                    await sets.remove_range(key, first, second)
                case op.DELETE:
                    values.delete(key)
                    await sets.remove_range(key, b"", b"")
        return reads


def _unavailable(error: sqlite3.Error) -> UnavailableError:
    return UnavailableError(f"SQLite is unavailable ({error})")

"""One primary: the connections to it, and what it takes to confirm a write on its replicas."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from redis.exceptions import ResponseError

from denband.errors import DenbandError, UnavailableError, UnreadableStateError
from denband.store import risks
from denband.store.batcher import Batch, Batcher, Results
from denband.store.fullness import Fullness
from denband.store.redis import script
from denband.store.redis.connection import Connection
from denband.store.redis.replicas import POLL_SECONDS, Replicas
from denband.store.redis.url import Address, RedisUrl

SCAN_KEYS = 1_000
FULL = "Redis is out of memory (OOM): raise maxmemory, lower retention_megabytes, or forget groups"


@dataclass(slots=True)
class Shared:
    """What all of a store's primaries have in common."""

    url: RedisUrl
    patience: float
    # While this is true, a primary that is set up to lose state is not used.
    refuses_risks: bool
    fullness: Fullness = field(default_factory=Fullness)


# Runs a batch on a primary, given whether it waits for replicas.
Execute = Callable[["Primary", Batch, bool], Awaitable[Results]]


class Primary:
    def __init__(
        self,
        shared: Shared,
        address: Address | None,
        execute: Execute,
        failover_suspected: Callable[[], bool] = lambda: False,
        expected_replicas: int = 0,
    ) -> None:
        self.address = address
        self.connection = Connection(shared.url, shared.url.pool(address))
        # Whether it answered the last poll.
        self.reachable = True
        self._shared, self._failover_suspected = shared, failover_suspected
        # Waiting for replicas blocks a connection, so it gets its own, where no page waits behind it.
        self._waiting_connection = Connection(shared.url, shared.url.pool(address))
        self._quick = Batcher(partial(self._execute, execute, False), shared.patience)
        self._waiting = Batcher(partial(self._execute, execute, True), shared.patience)
        self._replicas = Replicas(expected_replicas)
        # How many replicas a durable write needs. None until that is known.
        self._needed = shared.url.wait_replicas
        self._watcher = asyncio.create_task(self._watch()) if self._needed is None else None
        self._vetted = self._closed = False

    def batcher(self, durable: bool) -> Batcher:
        return self._waiting if durable and self._needed != 0 else self._quick

    async def run(self, batches: list[Batch], waits: bool, *, asking: bool = False) -> list[script.Reply]:
        """Each batch's outcomes and errors, or the error with which the server declined to run it."""
        self._check_open()
        if self._shared.refuses_risks and not self._vetted:
            await self._vet()
        if waits and self._needed is None:
            await self._poll()
        connection = self._waiting_connection if waits else self.connection
        replicas = (self._needed or 0) if waits else 0
        replies = await script.run(connection, batches, replicas, asking)
        for reply in replies:
            if isinstance(reply, list) and bytes in map(type, reply):
                await self._turn_refusals_into_errors(reply, connection)
        return replies

    async def scan(self, cursor: bytes, pattern: bytes) -> tuple[bytes, list[bytes]]:
        self._check_open()
        (reply,) = await self.connection.call(("SCAN", cursor, "MATCH", pattern, "COUNT", SCAN_KEYS))
        if isinstance(reply, ResponseError):
            raise self.connection.unavailable(reply)
        cursor, keys = reply
        return cursor, keys

    async def risks(self) -> set[str]:
        self._check_open()
        return risks.shown_by(await self.connection.info("memory", "persistence", "replication"))

    async def aclose(self) -> None:
        """What is still queued fails."""
        self._closed = True
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        await self.drain()
        await self.connection.disconnect()
        await self._waiting_connection.disconnect()

    async def drain(self) -> None:
        await self._quick.drain()
        await self._waiting.drain()

    def _execute(self, execute: Execute, waits: bool, batch: Batch, durable: bool) -> Awaitable[Results]:
        return execute(self, batch, waits)

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError("Redis is unavailable (its primary has changed)")

    async def _vet(self) -> None:
        found = await self.risks()
        if found:
            raise UnavailableError(risks.refusal(found))
        self._vetted = True

    async def _watch(self) -> None:
        while not self._closed:
            with suppress(UnavailableError):
                await self._poll()
            await asyncio.sleep(POLL_SECONDS)

    async def _poll(self) -> None:
        try:
            info = await self.connection.info("replication")
        except UnavailableError:
            self.reachable = False
            raise
        self.reachable = True
        self._replicas.observe(info or {}, self._failover_suspected())
        self._needed = self._replicas.needed

    async def _turn_refusals_into_errors(self, outcomes: list[Any], connection: Connection) -> None:
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, bytes):
                if b"READONLY" in outcome:
                    # It has been made a replica. Connecting again asks DNS for the new primary.
                    await connection.disconnect()
                outcomes[index] = self._error(outcome.decode(errors="replace"))

    def _error(self, refusal: str) -> DenbandError:
        if "OOM " in refusal:
            return self._shared.fullness.refusal(FULL)
        if "WRONGTYPE" in refusal:
            return UnreadableStateError("stored state is damaged: a key holds another type of value")
        return UnavailableError(f"Redis refused: {refusal}")


class Retiring:
    """Closes former primaries in the background, since one that is hung takes seconds to close."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, primary: Primary) -> None:
        task = asyncio.create_task(primary.aclose())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def wait(self) -> None:
        await asyncio.gather(*self._tasks)


async def run_whole(primary: Primary, batch: Batch, waits: bool) -> Results:
    """Run a batch on a server that holds every key."""
    (reply,) = await primary.run([batch], waits)
    if isinstance(reply, ResponseError):
        raise primary.connection.unavailable(reply)
    return reply

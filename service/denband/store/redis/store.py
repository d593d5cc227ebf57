"""The Redis store, on whatever is behind a URL."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Protocol, cast

from redis.exceptions import NoPermissionError, ResponseError

from denband.store.batcher import Batch, Batcher, Results
from denband.store.operations import Operation, Outcome
from denband.store.redis.cluster import Cluster
from denband.store.redis.connection import Connection
from denband.store.redis.primary import Primary, Shared, run_whole
from denband.store.redis.sentinel import Sentinels
from denband.store.redis.url import RedisUrl


class Topology(Protocol):
    """Knows which primary has each key."""

    def batcher(self, operations: Sequence[Operation], durable: bool) -> Batcher: ...

    async def primaries(self) -> list[Primary]: ...

    async def aclose(self) -> None: ...


class Standalone:
    def __init__(self, shared: Shared) -> None:
        self._primary = Primary(shared, shared.url.first_address, run_whole)

    def batcher(self, operations: Sequence[Operation], durable: bool) -> Batcher:
        return self._primary.batcher(durable)

    async def primaries(self) -> list[Primary]:
        return [self._primary]

    async def aclose(self) -> None:
        await self._primary.drain()
        await self._primary.aclose()


class RedisStore:
    def __init__(self, url: str, patience: float, refuse_risks: bool) -> None:
        self._shared = Shared(RedisUrl.parse(url), patience, refuse_risks)
        # Whether one address is a cluster's is known only once it answers. Transactions wait here until then.
        self._discovering = Batcher(self._discover_and_route, patience)
        self._topology: Topology | None = None

    @property
    def full(self) -> bool:
        return self._shared.fullness.full

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        batcher = self._topology.batcher(operations, durable) if self._topology else self._discovering
        return batcher.submit(operations, urgent, durable)

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        return cast("Awaitable[list[Any]]", self.run(operations, urgent=urgent))

    async def scan(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        for primary in await self._primaries():
            cursor = None
            while cursor != b"0":
                cursor, keys = await primary.scan(cursor or b"0", pattern)
                yield keys

    async def risks(self) -> set[str]:
        found: set[str] = set()
        for primary in await self._primaries():
            found |= await primary.risks()
        if not found:
            # From here on a risk is only a warning: a failover may leave the new primary without a replica.
            self._shared.refuses_risks = False
        return found

    async def aclose(self) -> None:
        await self._discovering.drain()
        if self._topology:
            await self._topology.aclose()

    async def _primaries(self) -> list[Primary]:
        topology = await self._discover()
        return await topology.primaries()

    async def _discover_and_route(self, batch: Batch, durable: bool) -> Results:
        topology = await self._discover()
        return [topology.batcher] * len(batch)

    async def _discover(self) -> Topology:
        if self._topology is None:
            kind = await _kind_of(self._shared.url)
            # Another caller may have been answered first.
            self._topology = self._topology or kind(self._shared)
        return self._topology


async def _kind_of(url: RedisUrl) -> Callable[[Shared], Topology]:
    if url.sentinel_name:
        return Sentinels
    if len(url.addresses) > 1:
        return Cluster
    connection = Connection(url, url.pool(url.first_address))
    try:
        alive, slots = await connection.call(("PING",), ("CLUSTER", "SLOTS"))
    finally:
        await connection.disconnect()
    # A server that is busy refuses both, which says nothing about its kind.
    if isinstance(alive, ResponseError) and not isinstance(alive, NoPermissionError):
        raise connection.unavailable(alive)
    return Cluster if isinstance(slots, list) else Standalone

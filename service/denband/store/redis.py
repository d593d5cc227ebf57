"""The Redis adapter, for one server, Sentinel or Cluster."""

from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, cast

from redis.exceptions import NoPermissionError, ResponseError

from denband.errors import UnavailableError
from denband.store.batcher import Batcher, Results
from denband.store.fullness import Fullness
from denband.store.operations import Operation, Outcome
from denband.store.redis_cluster import Cluster
from denband.store.redis_node import Batch, Node
from denband.store.redis_url import Address, RedisUrl

SCAN_KEYS = 1_000


class Deployment:
    """Whatever is behind a URL. Whether that is a cluster is asked once it first answers."""

    def __init__(self, url: RedisUrl, known: list[Address], patience: float, replicas: int, fullness: Fullness) -> None:
        pool = url.sentinel_pool() if url.sentinel_name else url.pool(next(iter(url.addresses), None))
        self._node = Node(url, pool, replicas, fullness)
        self._batcher = Batcher(self._execute, patience)
        self._cluster = Cluster(url, known, patience, replicas, fullness)
        self._known = known
        self._clustered: bool | None = False if url.sentinel_name else None

    def batcher(self, operations: Sequence[Operation]) -> Batcher:
        return self._cluster.batcher(operations) if self._clustered else self._batcher

    async def primaries(self) -> list[Node]:
        return await self._cluster.primaries() if await self._is_clustered() else [self._node]

    async def aclose(self) -> None:
        await self._batcher.drain()
        await self._cluster.aclose()
        await self._node.aclose()

    async def _is_clustered(self) -> bool:
        if self._clustered is None and len(self._known) > 1:
            self._clustered = True
        elif self._clustered is None:
            alive, slots = await self._node.call(("PING",), ("CLUSTER", "SLOTS"))
            # A server that is busy refuses both, which says nothing about its kind.
            if isinstance(alive, ResponseError) and not isinstance(alive, NoPermissionError):
                raise self._node.unavailable(alive)
            self._clustered = isinstance(slots, list)
        return self._clustered

    async def _execute(self, transactions: Batch, durable: bool) -> Results:
        if self._clustered is not False and await self._is_clustered():
            return [self._cluster.batcher(operations) for operations in transactions]
        (reply,) = await self._node.run([transactions])
        if isinstance(reply, ResponseError):
            raise self._node.unavailable(reply)
        return reply


class RedisStore:
    def __init__(self, url: str, patience: float) -> None:
        parsed = RedisUrl.parse(url)
        # Shared, so that either way in outlives the node that the URL names.
        known, replicas = list(parsed.addresses), parsed.wait_replicas
        self._fullness = fullness = Fullness()
        self._quick = Deployment(parsed, known, patience, 0, fullness)
        # Waiting for replicas blocks a connection, so it gets its own, where no page waits behind it.
        self._durable = Deployment(parsed, known, patience, replicas, fullness) if replicas else self._quick

    @property
    def full(self) -> bool:
        return self._fullness.full

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        return (self._durable if durable else self._quick).batcher(operations).submit(operations, urgent, durable)

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        return cast("Awaitable[list[Any]]", self.run(operations, urgent=urgent))

    async def scan(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        for node in await self._quick.primaries():
            cursor = None
            while cursor != b"0":
                (reply,) = await node.call(("SCAN", cursor or 0, "MATCH", pattern, "COUNT", SCAN_KEYS))
                if isinstance(reply, ResponseError):
                    raise node.unavailable(reply)
                cursor, keys = reply
                yield keys

    async def risks(self) -> set[str]:
        """From INFO, because managed services forbid CONFIG."""
        lines: list[bytes] = []
        for node in await self._quick.primaries():
            for reply in await node.call(("INFO", "memory"), ("INFO", "persistence")):
                if isinstance(reply, ResponseError):
                    raise UnavailableError("Redis refused INFO, so its eviction and persistence are unknown")
                lines += reply.splitlines()
        evicts = any(line.startswith(b"maxmemory_policy:") and not line.endswith(b":noeviction") for line in lines)
        found = {"eviction": evicts, "no_persistence": b"aof_enabled:0" in lines}
        return {risk for risk, present in found.items() if present}

    async def aclose(self) -> None:
        for deployment in {self._quick, self._durable}:
            await deployment.aclose()

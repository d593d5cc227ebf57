"""Routes transactions on a Redis Cluster.

redis-py's cluster client resends after a lost reply and cannot tie WAIT to a write, so routing is done here. Each
primary has one batcher, which sends one script call per tag in a single write. A tag whose owner is unknown, or whose
slot is moving, takes a batcher of its own until it is found, and so holds up no other.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, ResponseError, TryAgainError

from denband.errors import UnavailableError
from denband.store.batcher import Batcher, Results
from denband.store.fullness import Fullness
from denband.store.operations import Operation, tag_of
from denband.store.redis_node import TIMEOUT_SECONDS, Batch, Node
from denband.store.redis_url import Address, RedisUrl

MAP_SECONDS = 0.2
# Short, so that a hung node leaves time to ask the next.
ASK_SECONDS = 0.5
MOVING_POLL_SECONDS = 0.01


class Cluster:
    def __init__(self, url: RedisUrl, known: list[Address], patience: float, replicas: int, fullness: Fullness) -> None:
        self._fullness = fullness
        self._url, self._patience, self._replicas = url, patience, replicas
        self._nodes: dict[Address, Node] = {}
        self._node_batchers: dict[Address, Batcher] = {}
        self._seeking_batchers: dict[bytes, Batcher] = {}
        self._routes: dict[bytes, Batcher] = {}
        # Whom to ask for the map, the last that answered first.
        self._known = known
        self._ranges: list[tuple[int, int, Address]] = []
        self._mapped = 0.0
        self._mapping = asyncio.Lock()

    def batcher(self, operations: Sequence[Operation]) -> Batcher:
        tag = tag_of(operations)
        return self._routes.get(tag) or self._seeking_batcher(tag)

    async def primaries(self) -> list[Node]:
        await self._map()
        return [self._node(address) for address in sorted({address for _, _, address in self._ranges})]

    async def aclose(self) -> None:
        for batchers in (self._node_batchers, self._seeking_batchers):
            for batcher in list(batchers.values()):
                await batcher.drain()
        for node in self._nodes.values():
            await node.aclose()

    def _node(self, address: Address) -> Node:
        if address not in self._nodes:
            self._nodes[address] = Node(self._url, self._url.pool(address), self._replicas, self._fullness)
            self._node_batchers[address] = Batcher(partial(self._execute, address), self._patience)
        return self._nodes[address]

    def _seeking_batcher(self, tag: bytes) -> Batcher:
        if tag not in self._seeking_batchers:
            self._seeking_batchers[tag] = Batcher(partial(self._seek, tag), self._patience)
        return self._seeking_batchers[tag]

    async def _execute(self, address: Address, transactions: Batch, durable: bool) -> Results:
        places: dict[bytes, list[int]] = {}
        for index, operations in enumerate(transactions):
            places.setdefault(tag_of(operations), []).append(index)
        try:
            replies = await self._nodes[address].run([[transactions[at] for at in each] for each in places.values()])
        except UnavailableError:
            # A replica may take its place.
            self._routes = {
                tag: batcher for tag, batcher in self._routes.items() if batcher is not self._node_batchers[address]
            }
            raise
        results: list[Any] = [None] * len(transactions)
        for (tag, indices), reply in zip(places.items(), replies, strict=True):
            declined = isinstance(reply, ResponseError)
            if declined:
                self._routes.pop(tag, None)
            for position, index in enumerate(indices):
                results[index] = self._seeking_batcher(tag) if declined else reply[position]  # type: ignore[index]
        return results

    async def _seek(self, tag: bytes, transactions: Batch, durable: bool) -> Results:
        """Follow the cluster's redirections. A call that was redirected has not run, so it is safe to send again."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        owner = address = await self._owner(key_slot(transactions[0][0][1]))
        while True:
            node = self._node(address)
            (reply,) = await node.run([transactions], asking=address != owner)
            if not isinstance(reply, ResponseError):
                if address == owner:
                    self._routes[tag] = self._node_batchers[owner]
                return reply
            if not isinstance(reply, AskError | TryAgainError) or time.monotonic() > deadline:
                raise node.unavailable(reply)
            if isinstance(reply, AskError):
                address = (reply.host or address[0], reply.port)
                owner = address if isinstance(reply, MovedError) else owner
            else:
                # Some of the keys have moved and some have not.
                await asyncio.sleep(MOVING_POLL_SECONDS)
                address = owner

    async def _owner(self, slot: int) -> Address:
        await self._map()
        for first, last, address in self._ranges:
            if first <= slot <= last:
                return address
        raise UnavailableError(f"Redis is unavailable (no reachable node of the cluster knows slot {slot})")

    async def _map(self) -> None:
        async with self._mapping:
            if time.monotonic() - self._mapped < MAP_SECONDS:
                return
            for address in list(self._known):
                with suppress(UnavailableError):
                    (ranges,) = await self._node(address).call(("CLUSTER", "SLOTS"), seconds=ASK_SECONDS)
                    if isinstance(ranges, list) and ranges:
                        self._adopt(ranges, address)
                        break
            self._mapped = time.monotonic()

    def _adopt(self, ranges: list[Any], source: Address) -> None:
        def address_of(node: list[Any]) -> Address:
            return node[0].decode() if node[0] else source[0], node[1]

        self._ranges = [(first, last, address_of(primary)) for first, last, primary, *_ in ranges]
        members = [address_of(node) for _, _, *nodes in ranges for node in nodes]
        self._known[:] = dict.fromkeys([source, *members, *self._url.addresses])

"""Routes transactions on a Redis Cluster.

redis-py's cluster client resends after a lost reply and cannot tie WAIT to a write, so routing is done here. A batch
for a primary is one script call per tag, in a single write. A tag whose owner is unknown, or whose slot is moving,
takes a batcher of its own until it is found, and so holds up no other.
"""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, ResponseError, TryAgainError

from denband.errors import UnavailableError
from denband.store.batcher import Batch, Batcher, Results
from denband.store.operations import Operation, tag_of
from denband.store.redis.connection import TIMEOUT_SECONDS
from denband.store.redis.primary import Primary, Retiring, Shared
from denband.store.redis.slots import SlotMap
from denband.store.redis.url import Address

MOVING_POLL_SECONDS = 0.01


class Cluster:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._map = SlotMap(shared.url)
        self._primaries: dict[Address, Primary] = {}
        self._retiring = Retiring()
        self._routes: dict[bytes, Primary] = {}
        # By tag, and by whether the transactions are durable.
        self._seeking: dict[tuple[bytes, bool], Batcher] = {}

    def batcher(self, operations: Sequence[Operation], durable: bool) -> Batcher:
        tag = tag_of(operations)
        primary = self._routes.get(tag)
        if primary:
            return primary.batcher(durable)
        if (tag, durable) not in self._seeking:
            self._seeking[tag, durable] = Batcher(partial(self._seek, tag), self._shared.patience)
        return self._seeking[tag, durable]

    async def primaries(self) -> list[Primary]:
        await self._map.refresh()
        owners = self._map.owners
        for address in self._primaries.keys() - owners:
            # One that answers may be taking over a slot.
            if not self._primaries[address].reachable:
                former = self._primaries.pop(address)
                self._forget_routes_to(former)
                self._retiring.add(former)
        return [self._primary(address) for address in sorted(owners)]

    async def aclose(self) -> None:
        for primary in list(self._primaries.values()):
            await primary.drain()
        for batcher in list(self._seeking.values()):
            await batcher.drain()
        for primary in self._primaries.values():
            self._retiring.add(primary)
        await self._retiring.wait()
        await self._map.aclose()

    def _primary(self, address: Address) -> Primary:
        if address not in self._primaries:
            self._primaries[address] = Primary(self._shared, address, self._execute, self._is_cut_off)
        return self._primaries[address]

    def _is_cut_off(self) -> bool:
        """Whether this worker reaches no majority of the primaries. They may be replacing those that it does reach."""
        owners = self._map.owners
        reached = sum(primary.reachable for address, primary in self._primaries.items() if address in owners)
        return 2 * reached <= len(owners)

    def _forget_routes_to(self, primary: Primary) -> None:
        self._routes = {tag: each for tag, each in self._routes.items() if each is not primary}

    async def _execute(self, primary: Primary, batch: Batch, waits: bool) -> Results:
        positions: dict[bytes, list[int]] = {}
        for position, operations in enumerate(batch):
            positions.setdefault(tag_of(operations), []).append(position)
        by_tag = [[batch[position] for position in each] for each in positions.values()]
        try:
            replies = await primary.run(by_tag, waits)
        except UnavailableError:
            # A replica may take its place.
            self._forget_routes_to(primary)
            raise
        # A transaction that the primary declined is routed again.
        results: list[Any] = [self.batcher] * len(batch)
        for tag, reply in zip(positions, replies, strict=True):
            if isinstance(reply, ResponseError):
                self._routes.pop(tag, None)
                continue
            for position, outcome in zip(positions[tag], reply, strict=True):
                results[position] = outcome
        return results

    async def _seek(self, tag: bytes, batch: Batch, durable: bool) -> Results:
        """Follow the cluster's redirections. A call that was redirected has not run, so it is safe to send again."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        await self.primaries()
        owner = address = self._map.owner(key_slot(tag + b"}"))
        while True:
            primary = self._primary(address)
            (reply,) = await primary.run([batch], durable, asking=address != owner)
            if not isinstance(reply, ResponseError):
                if address == owner:
                    self._routes[tag] = primary
                return reply
            if not isinstance(reply, AskError | TryAgainError) or time.monotonic() > deadline:
                raise primary.connection.unavailable(reply)
            if isinstance(reply, AskError):
                address = (reply.host or address[0], reply.port)
                if isinstance(reply, MovedError):
                    owner = address
            else:
                # Some of the keys have moved and some have not.
                await asyncio.sleep(MOVING_POLL_SECONDS)
                address = owner

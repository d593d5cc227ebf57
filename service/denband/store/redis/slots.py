"""Which primary of a cluster owns each slot."""

import asyncio
import time
from typing import Any, NamedTuple

from denband.errors import UnavailableError
from denband.store.redis.connection import ASK_SECONDS, Connection
from denband.store.redis.url import Address, RedisUrl

MAP_SECONDS = 0.2


class SlotRange(NamedTuple):
    first: int
    last: int
    owner: Address


class SlotMap:
    """The cluster as the first node that answers sees it."""

    def __init__(self, url: RedisUrl) -> None:
        self.ranges: list[SlotRange] = []
        self._url = url
        # Whom to ask, the last that answered first.
        self._nodes = list(url.addresses)
        self._connections: dict[Address, Connection] = {}
        self._asked_at = 0.0
        self._asking = asyncio.Lock()
        self._failure = "no node answers"

    @property
    def owners(self) -> set[Address]:
        return {each.owner for each in self.ranges}

    def owner(self, slot: int) -> Address:
        for first, last, owner in self.ranges:
            if first <= slot <= last:
                return owner
        raise UnavailableError(f"Redis is unavailable (no reachable node of the cluster knows slot {slot})")

    async def refresh(self) -> None:
        async with self._asking:
            if time.monotonic() - self._asked_at >= MAP_SECONDS:
                await self._ask_in_turn()
                self._asked_at = time.monotonic()
        if not self.ranges:
            raise UnavailableError(f"no node of the cluster gave its slots: {self._failure}")

    async def aclose(self) -> None:
        for connection in self._connections.values():
            await connection.disconnect()

    async def _ask_in_turn(self) -> None:
        for address in self._nodes:
            if address not in self._connections:
                self._connections[address] = Connection(self._url, self._url.pool(address))
            try:
                (reply,) = await self._connections[address].call(("CLUSTER", "SLOTS"), seconds=ASK_SECONDS)
            except UnavailableError as error:
                reply = error
            if isinstance(reply, list) and reply:
                self._adopt(reply, address)
                return
            self._failure = str(reply or "none is assigned")

    def _adopt(self, reply: list[Any], source: Address) -> None:
        def address_of(node: list[Any]) -> Address:
            host, port, *_ = node
            # A node that does not know its own address gives none.
            return (host.decode() if host else source[0]), port

        self.ranges = [SlotRange(first, last, address_of(primary)) for first, last, primary, *_ in reply]
        nodes = [address_of(node) for _, _, *shard in reply for node in shard]
        self._nodes = list(dict.fromkeys([source, *nodes, *self._url.addresses]))
